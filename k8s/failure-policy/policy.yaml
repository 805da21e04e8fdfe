# Merged into Jobs and CronJobs alike. The next patch removes the path that the kind does not have.
# `lw` reads this file too, in src/linkwork/runners/kubernetes/component.py.
apiVersion: batch/v1
kind: Job
metadata:
  name: any
  labels:
    linkwork/failure-policy: pending
spec:
  podFailurePolicy: &policy
    rules:
      # The first match wins.
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
      # Without containerName, these would also match the program's own exit codes.
      - action: FailJob
        onExitCodes: {containerName: lw-prepare, operator: In, values: [65, 78]}
      - action: FailJob
        onExitCodes: {containerName: lw-publish, operator: In, values: [65, 78]}
  jobTemplate:
    spec:
      podFailurePolicy: *policy
