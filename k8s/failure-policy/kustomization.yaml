# Disruptions do not count as failures, and what no retry can mend fails the Job at once.
# A step with a podFailurePolicy of its own fails the build, rather than lose its rules:
# label it linkwork/failure-policy: own.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target:
      group: batch
      kind: Job
      labelSelector: &steps "linkwork/inject in (true, done), !linkwork/failure-policy"
    patch: |
      - {op: test, path: /spec/podFailurePolicy, value: null}
  - target: {group: batch, kind: CronJob, labelSelector: *steps}
    patch: |
      - {op: test, path: /spec/jobTemplate/spec/podFailurePolicy, value: null}
  - path: policy.yaml
    target: {group: batch, kind: Job|CronJob, labelSelector: *steps}
  - target: {group: batch, kind: Job, labelSelector: linkwork/failure-policy=pending}
    patch: |
      - {op: remove, path: /spec/jobTemplate}
      - {op: replace, path: /metadata/labels/linkwork~1failure-policy, value: done}
  - target: {group: batch, kind: CronJob, labelSelector: linkwork/failure-policy=pending}
    patch: |
      - {op: remove, path: /spec/podFailurePolicy}
      - {op: replace, path: /metadata/labels/linkwork~1failure-policy, value: done}
