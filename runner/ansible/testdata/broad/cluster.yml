- hosts: localhost
  collections: [kubernetes.core]
  vars:
    where: {kind: ConfigMap, name: c, namespace: "{{ meta.namespace }}"}
  module_defaults:
    kubernetes.core.k8s: "{{ where }}"
  tasks:
    - {k8s: {definition: {data: {v: "{{ item }}"}}}, loop: [a, a, b], register: written}
    - {k8s: {definition: {data: {v: unwritten}}}, check_mode: true}
    - {k8s: {impersonate_user: nobody}, ignore_errors: true}
    - {k8s: {name: applied, apply: true, server_side_apply: {field_manager: test}, template: roles/own/templates/map.j2}}
    - {k8s: {name: Bad_Name}, ignore_errors: true}
    - {k8s: {kind: Nonsense}, ignore_errors: true}
    - {k8s_info: {kind: ConfigMap, namespace: "{{ meta.namespace }}"}, register: listed}
    - k8s_status: {api_version: test.playloop.io/v1, kind: Widget, name: w, namespace: "{{ meta.namespace }}", status: {n: "{{ listed.resources | length }}"}}
    - set_stats:
        data:
          methods: "{{ written.results | map(attribute='method') | list }}"
          keys: "{{ written.results[0] | sort }}"
          looked_up: "{{ lookup('kubernetes.core.k8s', kind='ConfigMap', resource_name='c', namespace=meta.namespace).data }}"
