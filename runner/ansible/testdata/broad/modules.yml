- hosts: localhost
  gather_facts: true
  gather_subset: ['!all', '!min', python, user]
  tasks:
    - {tempfile: {state: directory}, register: temp}
    - {copy: {content: "one\n", dest: "{{ temp.path }}/f", mode: "0640"}, register: copied}
    - {lineinfile: {path: "{{ temp.path }}/f", line: two}, check_mode: true}
    - shell: echo x >>counter; wc -l <counter; echo "$GIVEN $(umask)"
      args: {chdir: "{{ temp.path }}"}
      register: counted
      until: counted.stdout_lines[0] == '2'
      retries: 3
      delay: 0
    - {command: printenv GIVEN, environment: {GIVEN: here}, register: with_environment}
    - {command: printenv GIVEN, ignore_errors: true}
    - {command: pwd, register: where}
    - {command: sleep 30, timeout: 1, ignore_errors: true}
    - {command: echo later, async: 60, poll: 1, register: later}
    - {command: id -u, become: true, become_method: sudo, become_exe: "{{ playbook_dir }}/become.sh", vars: {ansible_become_user: root}, register: became}
    - {ping: {data: crash}, ignore_errors: true}
    - {ping: {wrong: argument}, ignore_errors: true}
    - {slurp: {src: "{{ temp.path }}/f"}, delegate_to: localhost, register: slurped}
    - set_stats:
        data:
          results:
            - "{{ [copied.checksum, copied.mode, counted.attempts, counted.stdout_lines, with_environment.stdout, where.stdout] }}"
            - "{{ [later.stdout, became.stdout, slurped.content, ansible_facts.user_id, ansible_facts.python.executable] }}"
            - "{{ [copied | sort, counted | sort] }}"
