- name: Check the length
  ansible.builtin.assert:
    that: text | length <= 80
    fail_msg: "spec.text has {{ text | length }} characters, and a banner takes 80"

- name: Publish the banner
  kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ ansible_operator_meta.name }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
      data:
        text: "{{ text | string }}"
