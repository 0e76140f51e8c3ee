apiVersion: web.example.com/v1
kind: Website
metadata: {name: hello}
spec: {content: Hello, replicas: 2}
---
# The same object again is an edit. With one replica, the budget must go.
apiVersion: web.example.com/v1
kind: Website
metadata: {name: hello}
spec: {content: Goodbye, replicas: 1}
