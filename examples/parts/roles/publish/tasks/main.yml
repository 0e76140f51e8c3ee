- name: Check the length
  ansible.builtin.assert:
    that: text | length <= 80
    fail_msg: "spec.text has {{ text | length }} characters, and a banner takes 80"

- name: Publish the banner
  kubernetes.core.k8s:
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ ansible_operator_meta.name }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
      data:
        text: "{{ text | string }}"

- name: Serve the banner
  when: serve
  kubernetes.core.k8s:
    definition:
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: "{{ ansible_operator_meta.name }}"
        namespace: "{{ ansible_operator_meta.namespace }}"
      spec:
        replicas: 1
        selector:
          matchLabels: {banner: "{{ ansible_operator_meta.name }}"}
        template:
          metadata:
            labels: {banner: "{{ ansible_operator_meta.name }}"}
          spec:
            containers:
              - name: web
                image: nginx
                volumeMounts: [{name: text, mountPath: /usr/share/nginx/html}]
            volumes:
              - name: text
                configMap:
                  name: "{{ ansible_operator_meta.name }}"
                  items: [{key: text, path: index.html}]
