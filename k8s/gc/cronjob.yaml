apiVersion: batch/v1
kind: CronJob
metadata:
  name: linkwork-gc
spec:
  schedule: "17 3 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 21600
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: gc
              image: linkwork
              args: [gc, --grace, 24h, --delete]
              envFrom:
                - configMapRef: {name: linkwork}
                - secretRef: {name: linkwork}
                - secretRef: {name: linkwork-gc, optional: true} # overrides the steps' credentials
              resources:
                requests: {cpu: 100m, memory: 128Mi}
                limits: {memory: 2Gi}
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
