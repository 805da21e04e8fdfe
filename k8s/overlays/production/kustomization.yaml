# Copy this directory, and replace the example's Jobs, the image, the stores and the sizes.
# It expects two things in the namespace, which do not belong in a repository:
#   kubectl create secret generic linkwork --from-env-file=stores.env
#       (LW_MONGODB_URI, LW_S3_ACCESS_KEY and LW_S3_SECRET_KEY)
#   kubectl create configmap linkwork-ca --from-file=ca.crt
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linkwork
resources: [../../examples/pipeline]
components: [../../component, ../../failure-policy]

images:
  - name: linkwork
    newName: registry.example.com/linkwork
    # It keeps this release's tag, unless you add `newTag:`, or `digest:` as `docker push` prints it.

configMapGenerator:
  - name: linkwork
    options: {disableNameSuffixHash: true}
    literals:
      - LW_MONGODB_DATABASE=linkwork
      - LW_MONGODB_COLLECTION=targets
      - LW_S3_ENDPOINT=https://s3.example.com
      - LW_S3_BUCKET=artifacts

patches:
  - path: pod.yaml
    target: {group: batch, kind: Job|CronJob, labelSelector: linkwork/inject=done}
  # The merge moved lw-prepare to the front, and added the other kind's path.
  - target: {group: batch, kind: Job, labelSelector: linkwork/inject=done}
    patch: |
      - {op: remove, path: /spec/jobTemplate}
      - op: move
        from: /spec/template/spec/initContainers/0
        path: /spec/template/spec/initContainers/-
  - target: {group: batch, kind: CronJob, labelSelector: linkwork/inject=done}
    patch: |
      - {op: remove, path: /spec/template}
      - op: move
        from: /spec/jobTemplate/spec/template/spec/initContainers/0
        path: /spec/jobTemplate/spec/template/spec/initContainers/-
