"""The containers, volumes and failure policy of a step, read from the Kustomize Components.

The two YAML files beside this one are links to k8s/component/pod.yaml and
k8s/failure-policy/policy.yaml. A wheel holds the files themselves.
"""

import copy
import re
from pathlib import Path

import yaml

from linkwork.core.quantities import parse_quantity
from linkwork.core.settings.namespace import NamespaceRules
from linkwork.model.definition import Resource
from linkwork.pipeline.pods import merge_pods

MAIN, PREPARE, PUBLISH = "main", "lw-prepare", "lw-publish"


def _read_job_spec(name: str) -> Resource:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the faster one, if it is built
    return dict(yaml.load(Path(__file__).with_name(name).read_bytes(), loader)["spec"])


def annotation_read_by(variable: Resource) -> str | None:
    """The pod's annotation from which an entry of `env` takes its value, if it does."""
    path = ((variable.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath")
    match = re.fullmatch(r"metadata\.annotations\['(.+)'\]", str(path))
    return match[1] if match else None


_POD = _read_job_spec("component-pod.yaml")["template"]
_MAIN, _PUBLISH = _POD["spec"]["containers"]
(_PREPARE,) = _POD["spec"]["initContainers"]

FAILURE_POLICY: Resource = _read_job_spec("failure-policy.yaml")["podFailurePolicy"]
# The annotation that gives each setting, as in {"LW_WORK_NAME": "linkwork/work"}.
ANNOTATION_OF = {each["name"]: key for each in _PREPARE["env"] if (key := annotation_read_by(each))}
# Those of the settings that the wrapper reads too, in the program's container.
WRAPPER_SETTINGS = [each["name"] for each in _MAIN["env"] if annotation_read_by(each)]


def pod_patch(program: str, image: str, rules: NamespaceRules) -> Resource:
    """What to merge into a pod whose program runs in the container named `program`."""
    own = {"image": image, "resources": own_resources(rules)}
    if rules.has_assigned_user:
        own["securityContext"] = {"runAsUser": None, "runAsGroup": None}
    containers = {
        "containers": [_MAIN | {"name": program}, merge_pods(_PUBLISH, own)],
        "initContainers": [merge_pods(_PREPARE, own)],
    }
    default = {"annotations": {"kubectl.kubernetes.io/default-container": program}}
    return {"metadata": merge_pods(_POD["metadata"], default), "spec": _POD["spec"] | containers}


def own_resources(rules: NamespaceRules) -> Resource:
    """The requests and limits of the init container, which are also the sidecar's."""
    resources: Resource = copy.deepcopy(_PREPARE["resources"])
    if rules.millicores:
        requests, limit = resources["requests"], cpu_quantity(rules.millicores)
        requests["cpu"] = min(requests["cpu"], limit, key=parse_quantity)
        resources["limits"]["cpu"] = limit
    return resources


def own_user(rules: NamespaceRules) -> Resource:
    """The user and group of Linkwork's containers, unless the cluster assigns them."""
    if rules.has_assigned_user:
        return {}
    return {key: _PREPARE["securityContext"][key] for key in ("runAsUser", "runAsGroup")}


def cpu_quantity(millicores: int) -> str:
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)
