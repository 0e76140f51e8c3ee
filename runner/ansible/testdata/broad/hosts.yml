- hosts: localhost
  tasks:
    - add_host: {name: "{{ item }}", groups: added, ansible_connection: local}
      loop: [one, two]
- hosts: added
  tasks:
    - set_fact: {mine: "{{ inventory_hostname | upper }}"}
    - {ping: {data: "{{ mine }}"}, register: answer}
    - {fail: {msg: "{{ answer.ping }} fails"}, when: inventory_hostname == 'two'}
    - {set_fact: {delegated: "{{ mine }}"}, delegate_to: localhost, delegate_facts: true}
    - debug: {msg: "{{ hostvars.localhost.delegated }} {{ hostvars.two.mine }}"}
