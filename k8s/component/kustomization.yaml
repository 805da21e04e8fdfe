# Makes a step of each Job and CronJob that is labelled linkwork/inject: "true".
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - path: pod.yaml
    target: {group: batch, kind: Job|CronJob, labelSelector: linkwork/inject=true}
  - path: wrap-job.yaml
    target: {group: batch, kind: Job, labelSelector: linkwork/inject=true}
  - path: wrap-cronjob.yaml
    target: {group: batch, kind: CronJob, labelSelector: linkwork/inject=true}
  # EKS would give the role that reaches the store to `main` too. The pod's own word stands.
  - target:
      kind: Job
      labelSelector: &unsaid "linkwork/inject=pending, !eks.amazonaws.com/skip-containers"
    patch: |
      - op: add
        path: /spec/template/metadata/annotations/eks.amazonaws.com~1skip-containers
        value: main
  - target: {kind: CronJob, labelSelector: *unsaid}
    patch: |
      - op: add
        path: /spec/jobTemplate/spec/template/metadata/annotations/eks.amazonaws.com~1skip-containers
        value: main
  - target: {labelSelector: linkwork/inject=pending}
    patch: |
      - {op: move, from: /metadata/ownLabels, path: /metadata/labels}
  # Wrapping changed the label, so whatever still has it cannot be wrapped.
  - target: {labelSelector: linkwork/inject=true}
    patch: |
      - {op: remove, path: /linkwork-wraps-only-Jobs-and-CronJobs}
