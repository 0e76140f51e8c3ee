apiVersion: hosts.example.com/v1
kind: Machine
metadata:
  name: build-1
spec:
  address: build-1.example.com
  user: deploy
  secretName: build-1-ssh
  message: Managed from Kubernetes
