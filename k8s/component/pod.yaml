# Merged into Jobs and CronJobs alike. The next patch removes the path that the kind does not have.
# `lw` reads this file too, in src/linkwork/runners/kubernetes/component.py.
apiVersion: batch/v1
kind: Job
metadata:
  name: any
spec:
  template: &pod
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: main
    spec:
      containers:
        # First, so that the sidecar's start timeout begins after this image has been pulled.
        - name: main
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - &target
              name: LW_TARGET_ID
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/target']"}}
            - &pass-env
              name: LW_PASS_ENV
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/pass-env']"}}
            - &timeout
              name: LW_TIMEOUT
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/timeout']"}}
            - &shards
              name: LW_SHARDS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/shards']"}}
            - &indir {name: LW_INDIR, value: /lw/in}
            - &outdir {name: LW_OUTDIR, value: /lw/out}
            # Without linkwork/pass-env, the program keeps the container's own environment.
            - {name: LW_KEEP_ENV, value: "true"}
          volumeMounts:
            - &in {name: lw-in, mountPath: /lw/in}
            - &out {name: lw-out, mountPath: /lw/out}
            - &control {name: lw-control, mountPath: /lw/control}
        # Not a native sidecar: Kubernetes would ignore its exit code, and stop it when main ends.
        - name: lw-publish
          image: &image linkwork:0.2.0
          args: [publish]
          envFrom: &stores
            - configMapRef: {name: linkwork}
            - secretRef: {name: linkwork}
          env:
            - *outdir
            # In an Indexed Job, the host name is not the pod's name.
            - &pod-name
              name: LW_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          volumeMounts:
            # An output may be a link to an input.
            - {name: lw-in, mountPath: /lw/in, readOnly: true}
            - {name: lw-out, mountPath: /lw/out, readOnly: true}
            - *control
            - &state {name: lw-state, mountPath: /lw/state}
          resources: &resources
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 2Gi}
          securityContext: &restricted
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: lw-prepare
          image: *image
          args: [prepare]
          envFrom: *stores
          env:
            - *target
            - name: LW_WORK_NAME
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/work']"}}
            - name: LW_WORK_VERSION
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/version']"}}
            - name: LW_DEPENDS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/depends']"}}
            - name: LW_OUTPUTS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/outputs']"}}
            - name: LW_SPLIT
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/split']"}}
            - name: LW_GATHER
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/gather']"}}
            - name: LW_READS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/reads']"}}
            - name: LW_MATRIX
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/matrix']"}}
            - name: LW_ENV
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/env']"}}
            - name: LW_KEEP_LOGS
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/keep-logs']"}}
            - name: LW_CHECKPOINT
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['linkwork/checkpoint']"}}
            - *shards
            - *pass-env
            - *timeout
            - *indir
            - *outdir
            - *pod-name
            # The shards of two Jobs never make one result.
            - name: LW_JOB_UID
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/controller-uid']"}}
          volumeMounts: [*in, *out, *control, *state]
          resources: *resources
          securityContext: *restricted
      volumes:
        - {name: lw-in, emptyDir: {}}
        - {name: lw-out, emptyDir: {}}
        # In memory, so that a full disk cannot block the exit code.
        - {name: lw-control, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
        - {name: lw-state, emptyDir: {medium: Memory, sizeLimit: 8Mi}}
  jobTemplate:
    spec:
      template: *pod
