apiVersion: web.example.com/v1
kind: Website
metadata:
  name: hello
spec:
  content: Hello, world
  replicas: 2
