- hosts: localhost
  roles: [own]
