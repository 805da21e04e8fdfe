# A private CA for both stores, and volumes for data that would not fit on a node's disk.
apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  template: &pod
    spec:
      securityContext:
        fsGroup: 65532 # a fresh volume belongs to root
      containers:
        - name: main # named only so that it stays first
        - name: lw-publish
          env: &trust [{name: SSL_CERT_FILE, value: /lw/ca/ca.crt}]
          volumeMounts: &ca [{name: lw-ca, mountPath: /lw/ca, readOnly: true}]
      initContainers:
        - name: lw-prepare
          env: *trust
          volumeMounts: *ca
      volumes:
        - {name: lw-ca, configMap: {name: linkwork-ca}}
        - name: lw-in
          emptyDir: null
          ephemeral: &scratch
            volumeClaimTemplate:
              spec:
                accessModes: [ReadWriteOnce]
                resources: {requests: {storage: 100Gi}}
        - name: lw-out
          emptyDir: null
          ephemeral: *scratch
  jobTemplate:
    spec:
      template: *pod
