apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: forestall
  labels:
    app.kubernetes.io/name: forestall
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: forestall
