apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: banners.notes.example.com
spec:
  group: notes.example.com
  names: {kind: Banner, plural: banners}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Published, type: string, jsonPath: '.status.conditions[?(@.type=="Published")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Published")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [text]
              properties:
                text: {type: string}
                serve: {type: boolean, default: false, description: Whether a web server shows the text.}
            status:
              type: object
              properties:
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
