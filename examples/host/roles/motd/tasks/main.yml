- name: Write the message of the day
  ansible.builtin.copy:
    content: "{{ message }}\n"
    dest: "{{ ansible_facts.env.HOME }}/.motd"
    mode: "0644"
