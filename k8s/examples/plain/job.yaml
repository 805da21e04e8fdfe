# A step written out in full, for use without Kustomize: kubectl apply -n linkwork -f job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: plain
spec:
  activeDeadlineSeconds: 900
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: main
        eks.amazonaws.com/skip-containers: main # with IRSA, the store's role is not for it
    spec:
      restartPolicy: Never # the Job retries whole pods
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}

      initContainers:
        - name: lw-prepare # after any init containers of your own
          image: &image linkwork:0.2.0
          args: [prepare]
          envFrom:
            - configMapRef: {name: linkwork}
            - secretRef: {name: linkwork}
          env:
            - {name: LW_TARGET_ID, value: greeting}
            - {name: LW_WORK_NAME, value: greet}
            - {name: LW_WORK_VERSION, value: "1"}
            - {name: LW_OUTPUTS, value: hello.txt}
            - {name: LW_INDIR, value: /lw/in}
            - {name: LW_OUTDIR, value: /lw/out}
            - {name: LW_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          volumeMounts:
            - {name: lw-in, mountPath: /lw/in}
            - {name: lw-out, mountPath: /lw/out}
            - {name: lw-control, mountPath: /lw/control}
            - {name: lw-state, mountPath: /lw/state}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

      containers:
        - name: main # first, and with neither the stores' settings nor lw-state
          image: busybox:1.36
          command:
            - /lw/control/lw-wrap
            - sh
            - -c
            - echo "hello from $LW_TARGET_ID" > "$LW_OUTDIR/artifacts/hello.txt"
          env:
            - {name: LW_TARGET_ID, value: greeting}
            - {name: LW_INDIR, value: /lw/in}
            - {name: LW_OUTDIR, value: /lw/out}
          volumeMounts:
            - {name: lw-in, mountPath: /lw/in}
            - {name: lw-out, mountPath: /lw/out}
            - {name: lw-control, mountPath: /lw/control}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

        - name: lw-publish
          image: *image
          args: [publish]
          envFrom:
            - configMapRef: {name: linkwork}
            - secretRef: {name: linkwork}
          env:
            - {name: LW_OUTDIR, value: /lw/out}
            - {name: LW_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          volumeMounts:
            - {name: lw-in, mountPath: /lw/in, readOnly: true}
            - {name: lw-out, mountPath: /lw/out, readOnly: true}
            - {name: lw-control, mountPath: /lw/control}
            - {name: lw-state, mountPath: /lw/state}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

      volumes:
        - {name: lw-in, emptyDir: {}}
        - {name: lw-out, emptyDir: {}}
        - {name: lw-control, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        - {name: lw-state, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
