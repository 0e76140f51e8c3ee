- name: Keep the child, or leave a receipt of the cleanup
  k8s:
    kind: ConfigMap
    name: "{{ ansible_operator_meta.name }}{{ '-cleaned' if state is defined else '' }}"
    namespace: "{{ ansible_operator_meta.namespace }}"
    definition:
      data: {greeting: "{{ greeting_text | shout }}"}

- when: state is undefined
  block:
    - name: Create a Secret, which is a watched kind too
      k8s:
        kind: Secret
        name: "{{ ansible_operator_meta.name }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
        definition:
          stringData: {password: correct-horse}
      register: secret

    - name: Take the owner off, as projects do for what must stay
      k8s:
        kind: Secret
        name: "{{ ansible_operator_meta.name }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
        definition:
          metadata: {ownerReferences: null}

    - name: Show the API groups
      debug:
        msg: "has apps: {{ 'apps' in lookup('kubernetes.core.k8s', cluster_info='api_groups', kubeconfig=lookup('env', 'K8S_AUTH_KUBECONFIG')) | string }}"

    - osdk_metric: "{{ item | combine({'description': 'From a role.'}) }}"
      loop:
        - {name: widget_runs, counter: {}}
        - {name: widget_runs, counter: {add: 2}}
        - {name: widget_level, gauge: {subtract: 7}}
        - {name: widget_size, histogram: {observe: 3}}
        - {name: widget_time, summary: {}}
