apiVersion: notes.example.com/v1
kind: Banner
metadata:
  name: maintenance
spec:
  text: Back at noon
