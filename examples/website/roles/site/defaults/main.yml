replicas: 1
service_type: ClusterIP
site_image: nginxinc/nginx-unprivileged:1.27
site_name: "{{ ansible_operator_meta.name }}"
site_namespace: "{{ ansible_operator_meta.namespace }}"
