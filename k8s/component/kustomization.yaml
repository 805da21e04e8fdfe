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
  # The two above changed the label, so whatever still has it cannot be wrapped.
  - target: {labelSelector: linkwork/inject=true}
    patch: |
      - {op: remove, path: /linkwork-wraps-only-Jobs-and-CronJobs}
