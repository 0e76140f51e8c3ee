- name: Probe
  command: "false"
  ignore_errors: true

- name: List for the status
  k8s_info: {kind: ConfigMap, namespace: "{{ meta.namespace }}"}

- name: Make the main child
  k8s: {api_version: v1, kind: ConfigMap, name: main, namespace: "{{ meta.namespace }}"}
  register: main
  notify: Announce

- name: Follow a change
  when: main.changed
  k8s: {api_version: v1, kind: ConfigMap, name: when-changed, namespace: "{{ meta.namespace }}"}

- name: Initialize
  when: not (_test_playloop_io_widget.status.initialized | default(false))
  block:
    - k8s: {api_version: v1, kind: ConfigMap, name: behind-flag, namespace: "{{ meta.namespace }}"}
    - playloop.core.result: {status: {initialized: true}}

- name: Make the optional child
  when: not dropped
  k8s: {api_version: v1, kind: ConfigMap, name: optional, namespace: "{{ meta.namespace }}"}

- name: Read the gate
  k8s_info: {kind: ConfigMap, name: gate, namespace: "{{ meta.namespace }}"}
  register: gate

- name: Wait for the gate
  when: gate.resources[0].data is defined
  meta: end_play

- name: Say that a part is left out
  when: partly is defined
  playloop.core.result: {incomplete: the registry did not answer}

- name: Make the last child
  when: partly is not defined
  k8s: {api_version: v1, kind: ConfigMap, name: below-gate, namespace: "{{ meta.namespace }}"}
