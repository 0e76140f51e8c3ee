# Gives each patch a way to show. It asserts little: trials.py compares its events with those of untouched Ansible.
# It calls no cluster, and few modules, since each costs untouched Ansible a new interpreter.
- hosts: localhost
  gather_facts: false
  strategy: linear
  become: false
  timeout: 0
  environment: {WORD: play}
  vars:
    shared: {words: [one, two]}
  handlers:
    - {name: Handler, debug: {msg: handled}}
  roles:
    - {role: inner, ignore_errors: true, check_mode: true, level: parameter}
  tasks:
    - name: Text of an object stays data
      set_fact: {copied: "{{ spec.text }}", types: "{{ spec.list | to_json }}"}
    - debug: {msg: "{{ copied }} {{ hostvars.localhost.copied }} {{ types }}"}
    - name: One text, with other values
      debug: {msg: "{{ item }} {{ 'a\\b' }} {{ ansible_loop.index }}"}
      loop: "{{ shared.words + ['skipped'] }}"
      loop_control: {extended: true}
      when: item is not match('skip')
      register: looped
    - debug: {msg: "{{ looped.results | map(attribute='item') | list }} {{ lookup('template', 'page.j2') }}"}

    - name: State ends with its task
      debug: {msg: "{{ lookup('count') }} {{ item | counted }}"}
      loop: [a, b]
    - debug: {msg: "{{ lookup('count') }}"}
    - debug: {msg: "{{ 'c' | counted }}"}
    - debug: {msg: "{{ shared }} {{ 'd' | counted }} {{ item | default('no item') }}"}
    - name: A worker changes the inventory
      add_host: {name: added, groups: late, word: "{{ spec.text }}"}
    - debug: {msg: "{{ groups.late }} {{ hostvars.added.word }}"}

    - name: A module gets its arguments, its mode and its environment
      echo: {value: "{{ spec }}"}
      check_mode: true
      register: echoed
      notify: Handler
    - debug: {msg: "{{ echoed.value }} {{ echoed.word }} {{ echoed.check }} {{ echoed.keys() | sort }}"}
    - {name: A module hides a secret, echo: {end: fail, secret: hidden-by-the-module}, ignore_errors: true}
    - block:
        - {name: A module crashes, echo: {end: crash}}
      rescue:
        - debug: {msg: "{{ ansible_failed_task.name }}"}
      always:
        - meta: flush_handlers
    - {name: A task hides a secret, fail: {msg: hidden-by-the-task}, no_log: true, ignore_errors: true}
    - {name: A variable is missing, debug: {msg: "{{ missing }}"}, ignore_errors: true}
    - {name: A task is tried again, debug: {}, until: false, retries: 1, delay: 0, ignore_errors: true}

    - name: Keywords are inherited through an include
      include_role: {name: inner, apply: {ignore_errors: true, no_log: "{{ item }}"}}
      loop: [true, false]
    - {name: A module runs in the task's process, operator_sdk.util.requeue_after: {time: 1s}}
    - set_stats: {data: {last: "{{ copied }}"}}
