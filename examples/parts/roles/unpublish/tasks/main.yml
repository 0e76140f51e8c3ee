- name: Take the banner down
  kubernetes.core.k8s:
    state: absent
    kind: ConfigMap
    name: "{{ ansible_operator_meta.name }}"
    namespace: "{{ ansible_operator_meta.namespace }}"
