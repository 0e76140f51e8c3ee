# Format version 3: what is stored besides version 1, with waitForChildren. Every later release must take this over.
# UID is the owner's. SPEC is the first 16 hex digits of the SHA-256 of the owner as compact JSON with sorted keys, and
# without apiVersion, kind, metadata and status. A child without a namespace is in the owner's.
apiVersion: test.playloop.io/v1
kind: Widget
metadata:
  name: NAME
  annotations:
    playloop.io/health: '{"name":"NAME","uid":"UID","generation":1,"spec":"SPEC","children":[{"apiVersion":"apps/v1","kind":"Deployment","resource":"deployments","name":"web","helm":true},{"apiVersion":"batch/v1","kind":"Job","resource":"jobs","name":"migrate","failed":"BackoffLimitExceeded"},{"apiVersion":"v1","kind":"Namespace","resource":"namespaces","namespace":"","name":"NAME-work"}]}'
spec: {size: 1}
