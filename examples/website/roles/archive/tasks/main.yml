# What a cleanup creates has no owner, so this outlives the Website.
- name: Archive the page
  kubernetes.core.k8s:
    namespace: "{{ ansible_operator_meta.namespace }}"
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ ansible_operator_meta.name }}-archive"
      data:
        index.html: "{{ content | string }}"
