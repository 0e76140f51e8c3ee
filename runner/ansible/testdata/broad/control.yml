- hosts: localhost
  vars: {list: [1], dictionary: {a: 1}}
  handlers:
    - {name: Handler, debug: {msg: handled}}
  tasks:
    - debug: {msg: "{{ item.key }}={{ item.value }} #{{ i }}"}
      with_dict: {a: 1, b: 2}
      loop_control: {index_var: i}
      changed_when: item.key == 'b'
      notify: Handler
    - set_fact: {sum: "{{ (sum | default(0) | int) + item }}"}
      loop: [1, 2, 3]
    - block:
        - fail: {msg: "inner {{ sum }}"}
      rescue:
        - debug: {msg: "{{ ansible_failed_task.action }}: {{ ansible_failed_result.msg }}"}
      always:
        - meta: flush_handlers
    - include_role: {name: inner}
      vars: {given: "{{ item }}"}
      loop: [x, y]
    - name: Changes inside a template last no longer than their task
      debug: {msg: "{{ list.append(2) }}{{ vars['list'].append(3) }}{{ dictionary.update({'b': 2}) }}"}
      ignore_errors: true
    - debug: {msg: "{{ list }} {{ dictionary }} {{ item | default('no item') }}"}
    - {debug: {msg: never}, when: false}
    - {debug: {msg: "{{ undefined_thing }}"}, ignore_errors: true}
    - {debug: {msg: hidden}, no_log: true}
    - debug: {msg: "{{ sealed | default('no vault') | upper }}"}
    - set_stats: {data: {sum: "{{ sum }}"}}
