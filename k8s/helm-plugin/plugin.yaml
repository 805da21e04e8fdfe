# Helm 4 takes a post-renderer only as a plugin:
#   helm plugin install k8s/helm-plugin
#   helm install NAME CHART --post-renderer linkwork
apiVersion: v1
type: postrenderer/v1
name: linkwork
version: 0.2.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: sh
      args: ["${HELM_PLUGIN_DIR}/inject.sh"]
