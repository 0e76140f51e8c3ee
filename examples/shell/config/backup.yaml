apiVersion: notes.example.com/v1
kind: Backup
metadata:
  name: monday
spec:
  note: groceries
