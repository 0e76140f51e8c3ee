- name: Stop the servers before their key goes
  kubernetes.core.k8s:
    state: absent
    api_version: apps/v1
    kind: Deployment
    name: "{{ ansible_operator_meta.name }}-servers"
    namespace: "{{ ansible_operator_meta.namespace }}"
