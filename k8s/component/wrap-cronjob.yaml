# An operation that does not apply fails the build, and its path names what is missing.
- {op: remove, path: /spec/template}
- {op: test, path: /spec/jobTemplate/spec/template/spec/restartPolicy, value: Never}
- op: move
  from: /spec/jobTemplate/spec/template/metadata/annotations/linkwork~1work
  path: /spec/jobTemplate/spec/template/metadata/annotations/linkwork~1work
- op: move
  from: /spec/jobTemplate/spec/template/metadata/annotations/linkwork~1version
  path: /spec/jobTemplate/spec/template/metadata/annotations/linkwork~1version
- {op: test, path: /spec/jobTemplate/spec/template/spec/containers/0/name, value: main}
# The settings that annotations give cannot also have a value in the env of main.
- {op: test, path: /spec/jobTemplate/spec/template/spec/containers/0/env/0/value, value: null}
- {op: test, path: /spec/jobTemplate/spec/template/spec/containers/0/env/1/value, value: null}
- {op: test, path: /spec/jobTemplate/spec/template/spec/containers/0/env/2/value, value: null}
- {op: test, path: /spec/jobTemplate/spec/template/spec/containers/0/env/3/value, value: null}
- op: add
  path: /spec/jobTemplate/spec/template/spec/containers/0/command/0
  value: /lw/control/lw-wrap
# Last, so that the user's own init containers, such as a mesh proxy, are up before it.
- {op: test, path: /spec/jobTemplate/spec/template/spec/initContainers/0/name, value: lw-prepare}
- op: move
  from: /spec/jobTemplate/spec/template/spec/initContainers/0
  path: /spec/jobTemplate/spec/template/spec/initContainers/-
# A second pass then selects nothing.
- {op: replace, path: /metadata/labels/linkwork~1inject, value: done}
# No patch can give a default, but a selector can ask for a label. So until kustomization.yaml has
# asked, the pod's annotations stand in for the labels.
- {op: move, from: /metadata/labels, path: /metadata/ownLabels}
- {op: copy, from: /spec/jobTemplate/spec/template/metadata/annotations, path: /metadata/labels}
- {op: add, path: /metadata/labels/linkwork~1inject, value: pending}
