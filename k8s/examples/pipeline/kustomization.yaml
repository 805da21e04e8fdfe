# Three steps. One that starts too early exits 75, and its Job tries again.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linkwork
resources: [write.yaml, count.yaml, report.yaml]
components: [../../component, ../../failure-policy]
