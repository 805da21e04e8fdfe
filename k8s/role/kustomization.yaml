# The service account of `lw serve`, and of `lw submit` in a pod.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [role.yaml]
