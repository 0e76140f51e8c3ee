- name: Mirror the Secret into another namespace
  kubernetes.core.k8s:
    kind: ConfigMap
    name: "{{ ansible_operator_meta.namespace }}-{{ ansible_operator_meta.name }}"
    namespace: default

- debug:
    msg: "the Secret holds {{ __secret.data }}"
