# Not a template: each night it asks for one work, with the date as the target.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: nightly-heading
spec:
  schedule: "0 2 * * *"
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: linkwork-submitter
          securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
          containers:
            - name: submit
              image: linkwork-cluster
              command: [sh, -c, 'exec lw submit heading "$$(date -u +%F)"'] # $$ reaches sh as $
              envFrom: [{configMapRef: {name: linkwork}}, {secretRef: {name: linkwork}}]
              securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
