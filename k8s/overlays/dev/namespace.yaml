apiVersion: v1
kind: Namespace
metadata:
  name: linkwork
  labels:
    pod-security.kubernetes.io/enforce: restricted
