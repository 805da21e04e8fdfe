# Gives this release's tag to the images that the other directories name without one.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - {name: linkwork, newTag: &version 0.2.0}
  - {name: linkwork-cluster, newTag: *version}
  - {name: quicklook, newTag: *version}
  - {name: quicklook-viewer, newTag: *version}
