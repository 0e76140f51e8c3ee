# tls_secret and tls_serial are the outputs of the Go step before this one.
- name: Run the servers
  kubernetes.core.k8s:
    namespace: "{{ ansible_operator_meta.namespace }}"
    definition:
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: "{{ ansible_operator_meta.name }}-servers"
      spec: "{{ {'replicas': replicas} | combine(pods) }}"
  register: servers
  vars:
    pods:
      selector:
        matchLabels: &labels
          site: "{{ ansible_operator_meta.name }}"
      template:
        metadata:
          labels: *labels
          annotations:
            # A new certificate restarts the servers.
            web.example.com/serial: "serial-{{ tls_serial }}"
        spec:
          containers:
            - name: web
              image: nginxinc/nginx-unprivileged:1.27
              volumeMounts:
                - {name: tls, mountPath: /etc/tls}
          volumes:
            - name: tls
              secret:
                secretName: "{{ tls_secret }}"

- name: Tell the next step what to wait for
  ansible.builtin.set_stats:
    data:
      deployment: "{{ servers.result.metadata.name }}"
