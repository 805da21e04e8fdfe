apiVersion: v1
kind: Service
metadata:
  name: linkwork
spec:
  selector: {app: linkwork-serve}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: linkwork-serve
spec:
  replicas: 2
  selector:
    matchLabels: {app: linkwork-serve}
  template:
    metadata:
      labels: {app: linkwork-serve}
    spec:
      serviceAccountName: linkwork-submitter
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: serve
          image: linkwork-cluster
          args: [serve, --host=0.0.0.0]
          envFrom:
            - configMapRef: {name: linkwork}
            - secretRef: {name: linkwork}
            - secretRef: {name: linkwork-serve}
          ports: [{containerPort: 8080}]
          readinessProbe:
            httpGet: {path: /healthz, port: 8080}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
