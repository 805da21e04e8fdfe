# `lw serve`. It expects its token in a Secret:
#   kubectl create secret generic linkwork-serve --from-literal=LW_SERVE_TOKEN="$(openssl rand -hex 24)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../role, service.yaml]
components: [../version]
