# Runs `lw gc` each night. Its Secret, `linkwork-gc`, is the only one that needs the right to delete.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [cronjob.yaml]
components: [../version]
