# Has Ansible load what most runs need. It holds no data and calls no cluster.
- hosts: localhost
  gather_facts: false
  strategy: linear
  become: false
  timeout: 0
  collections: [kubernetes.core, operator_sdk.util]
  vars:
    words: [warm, up]
  tasks:
    - set_fact:
        text: "{{ words | map('upper') | select('string') | join(' ') | b64encode | b64decode }}"
        data: "{{ {'a': 1} | combine({}) | to_json | from_json | to_yaml | from_yaml | dict2items | unique }}"
        found: "{{ lookup('env', 'PATH') | default('') | length > 0 and words is subset(words) }}"
    - ansible.builtin.ping:
        data: "{{ text | hash('sha1') }}"
      register: forked
    - ansible.builtin.debug:
        msg: "{{ item }}"
      loop: "{{ words }}"
      when: item is match('w')
    - requeue_after:
        time: 1s
    - block:
        - fail:
      rescue:
        - assert:
            that:
              - text == 'WARM UP'
              - forked.ping == text | hash('sha1')
