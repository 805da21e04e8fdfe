# Templates for `lw submit summary TARGET`, once `lw put` has given the target its `texts`.
#
#   texts -+-> words (2 shards) -+-> summary <- heading
#          +-> longest ----------+
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: linkwork
resources: [../../role, words.yaml, longest.yaml, heading.yaml, summary.yaml, nightly.yaml]
components: [../../component, ../../failure-policy, ../../version]
