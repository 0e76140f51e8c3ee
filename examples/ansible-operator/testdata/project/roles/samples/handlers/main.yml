- name: Announce
  k8s: {api_version: v1, kind: ConfigMap, name: by-handler, namespace: "{{ meta.namespace }}"}
