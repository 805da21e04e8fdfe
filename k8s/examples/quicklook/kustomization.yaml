# Quicklook's front end, which runs examples/quicklook/linkwork.yaml. It expects its token in a Secret:
#   kubectl create secret generic linkwork-serve --from-literal=LW_SERVE_TOKEN="$(openssl rand -hex 24)"
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linkwork
resources: [../../role, front-end.yaml]
components: [../../version]
configurations: [image-fields.yaml]
