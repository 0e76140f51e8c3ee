- hosts: localhost
  roles: [shop]
