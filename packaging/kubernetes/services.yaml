apiVersion: v1
kind: Service
metadata:
  name: forestall
  labels:
    app.kubernetes.io/name: forestall
spec:
  selector:
    app.kubernetes.io/name: forestall
  ports:
    - name: http
      port: 80
      targetPort: http
---
# Gives each pod a name of its own, such as forestall-0.forestall-pods.
apiVersion: v1
kind: Service
metadata:
  name: forestall-pods
  labels:
    app.kubernetes.io/name: forestall
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: forestall
  ports:
    - name: http
      port: 8080
      targetPort: http
