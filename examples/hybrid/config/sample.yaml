apiVersion: web.example.com/v1
kind: SecureSite
metadata:
  name: shop
spec:
  host: shop.example.com
  replicas: 3
