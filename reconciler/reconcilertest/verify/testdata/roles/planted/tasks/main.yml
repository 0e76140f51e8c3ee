# Each part has a planted fault if spec.planted is true, and is sound otherwise.
- when: part == 'name'
  name: Make the first
  kubernetes.core.k8s: {kind: ConfigMap, namespace: default, name: "{{ 'Not Valid' if planted else 'first' }}"}

- when: part in ['password', 'rescue']
  block:
    - name: Look for the password
      kubernetes.core.k8s_info: {kind: Secret, namespace: default, name: login}
      register: login
      ignore_errors: "{{ planted }}"
    - name: Make the password
      when: planted and part == 'password' or not login.resources | default([])
      kubernetes.core.k8s:
        kind: Secret
        namespace: default
        name: login
        definition: {stringData: {password: "hunter{{ lookup('password', '/dev/null chars=ascii_letters') }}"}}

- when: part == 'together'
  block:
    - name: Make the first
      kubernetes.core.k8s: {kind: ConfigMap, namespace: default, name: first}
      register: first
    - name: Make the second
      when: not planted or first is changed
      kubernetes.core.k8s: {kind: ConfigMap, namespace: default, name: second}

- when: part == 'restart'
  block:
    - name: Configure
      kubernetes.core.k8s: {kind: ConfigMap, namespace: default, name: first, definition: {data: {size: "s{{ size }}"}}}
      register: config
    - name: Deploy
      kubernetes.core.k8s:
        definition:
          apiVersion: apps/v1
          kind: Deployment
          metadata: {namespace: default, name: web}
          spec:
            selector: {matchLabels: {app: web}}
            template:
              metadata: {labels: {app: web}, annotations: {config: "s{{ 0 if planted else size }}"}}
              spec: {containers: [{name: web, image: web}]}
    - name: Restart
      when: planted and config is changed
      kubernetes.core.k8s: {state: absent, kind: Pod, namespace: default, label_selectors: [app=web]}

- when: part == 'key'
  name: Configure
  kubernetes.core.k8s:
    apply: "{{ not planted }}"
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata: {namespace: default, name: first}
      data: "{{ {'key' ~ size: 'set'} }}"

- when: part == 'child' and (size == 1 or not planted)
  name: Make the second
  kubernetes.core.k8s: {kind: ConfigMap, namespace: default, name: second, state: "{{ 'present' if size == 1 else 'absent' }}"}

- when: part == 'far' and not (planted and cleanup | default(false))
  name: Grant
  kubernetes.core.k8s:
    api_version: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    name: far
    state: "{{ 'absent' if cleanup | default(false) else 'present' }}"
