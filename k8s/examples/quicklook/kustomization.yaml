# The two templates, and `lw serve` with the viewer under /app/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linkwork
resources: [../../service, generate.yaml, merge.yaml]
components: [../../component, ../../failure-policy]

images:
  - {name: linkwork-cluster, newName: quicklook-viewer}
patches:
  - target: {kind: Deployment, name: linkwork-serve}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --static=/viewer}
