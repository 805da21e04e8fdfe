# Stores to try Linkwork with. Their passwords are public, and their data goes with their pods.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linkwork
resources: [namespace.yaml, mongodb.yaml, minio.yaml, bucket.yaml]
components: [../../version]

generatorOptions:
  disableNameSuffixHash: true
configMapGenerator:
  - name: linkwork
    literals:
      - LW_MONGODB_DATABASE=linkwork
      - LW_MONGODB_COLLECTION=targets
      - LW_MONGODB_JOURNAL=journal
      - LW_S3_ENDPOINT=http://minio:9000
      - LW_S3_BUCKET=artifacts
      - LW_IMAGE_LOOKUP=off # images are loaded into the nodes, and no registry has them
secretGenerator:
  - name: linkwork
    literals:
      - LW_MONGODB_URI=mongodb://linkwork:dev-mongodb-password@mongodb:27017
      - LW_S3_ACCESS_KEY=dev-minio-access-key
      - LW_S3_SECRET_KEY=dev-minio-secret-key
