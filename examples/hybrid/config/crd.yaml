apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: securesites.web.example.com
spec:
  group: web.example.com
  names: {kind: SecureSite, plural: securesites}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Message, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [host]
              properties:
                host: {type: string}
                replicas: {type: integer, format: int32, minimum: 1, default: 1}
            status:
              type: object
              # kstatus calls an object without a status Current.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                expires: {type: string, format: date-time}
                conditions:
                  type: array
                  items: {type: object, x-kubernetes-preserve-unknown-fields: true}
