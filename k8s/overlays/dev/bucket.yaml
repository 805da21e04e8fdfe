apiVersion: batch/v1
kind: Job
metadata:
  name: create-bucket
spec:
  activeDeadlineSeconds: 900
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: create-bucket
          image: linkwork
          command:
            - python
            - -c
            - |
              from os import environ
              import minio, urllib3

              patience = urllib3.Retry(120, backoff_factor=1, backoff_max=1, status_forcelist=[503])
              client = minio.Minio(
                  endpoint=environ["LW_S3_ENDPOINT"].removeprefix("http://"),
                  access_key=environ["LW_S3_ACCESS_KEY"],
                  secret_key=environ["LW_S3_SECRET_KEY"],
                  secure=False,
                  http_client=urllib3.PoolManager(retries=patience, timeout=5),
              )
              if not client.bucket_exists(bucket_name=environ["LW_S3_BUCKET"]):
                  client.make_bucket(bucket_name=environ["LW_S3_BUCKET"])
          envFrom: [{configMapRef: {name: linkwork}}, {secretRef: {name: linkwork}}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
