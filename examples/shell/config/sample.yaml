apiVersion: notes.example.com/v1
kind: Note
metadata:
  name: groceries
spec:
  text: milk and eggs
