- name: Publish the page
  kubernetes.core.k8s:
    namespace: "{{ site_namespace }}"
    definition:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: "{{ site_name }}"
      data:
        index.html: "{{ content | string }}"

- name: Run the servers
  kubernetes.core.k8s:
    namespace: "{{ site_namespace }}"
    definition: "{{ lookup('template', 'deployment.yaml.j2') }}"

- name: Expose the servers
  kubernetes.core.k8s:
    namespace: "{{ site_namespace }}"
    definition:
      apiVersion: v1
      kind: Service
      metadata:
        name: "{{ site_name }}"
      spec:
        type: "{{ service_type }}"
        selector:
          website: "{{ site_name }}"
        ports:
          - {port: 80, targetPort: 8080}

- name: Report the URL
  operator_sdk.util.k8s_status:
    api_version: web.example.com/v1
    kind: Website
    name: "{{ site_name }}"
    namespace: "{{ site_namespace }}"
    status:
      url: http://{{ site_name }}.{{ site_namespace }}.svc
