"""What k8s/component and k8s/failure-policy do, without Kustomize. A test keeps them equal."""

from typing import Any

from linkwork.core.errors import BadConfig, Failure
from linkwork.core.settings.namespace import NO_RULES, NamespaceRules
from linkwork.core.settings.reader import parse_list
from linkwork.core.text import listing, quoted
from linkwork.model.definition import Resource
from linkwork.pipeline.pods import merge_pods

MAIN, PREPARE, PUBLISH = "main", "lw-prepare", "lw-publish"
WRAPPER = "/lw/control/lw-wrap"
USER_ID = 65532
CONTAINER_ANNOTATION = "linkwork/container"
# EKS gives the role of a pod's service account to all of its containers but those named here.
WITHOUT_ROLE_ANNOTATION = "eks.amazonaws.com/skip-containers"
_REQUESTED_MILLICORES = 100

# The settings that the pod's annotations give, in the order of the init container's env.
ANNOTATION_OF = {
    "LW_TARGET_ID": "linkwork/target",
    "LW_WORK_NAME": "linkwork/work",
    "LW_WORK_VERSION": "linkwork/version",
    "LW_DEPENDS": "linkwork/depends",
    "LW_OUTPUTS": "linkwork/outputs",
    "LW_SPLIT": "linkwork/split",
    "LW_GATHER": "linkwork/gather",
    "LW_MATRIX": "linkwork/matrix",
    "LW_ENV": "linkwork/env",
    "LW_KEEP_LOGS": "linkwork/keep-logs",
    "LW_CHECKPOINT": "linkwork/checkpoint",
    "LW_SHARDS": "linkwork/shards",
    "LW_PASS_ENV": "linkwork/pass-env",
    "LW_TIMEOUT": "linkwork/timeout",
}
_SETTINGS_OF_MAIN = ("LW_TARGET_ID", "LW_PASS_ENV", "LW_TIMEOUT", "LW_SHARDS")

FAILURE_POLICY: Resource = {
    "rules": [
        {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
        *(
            {
                "action": "FailJob",
                "onExitCodes": {"containerName": name, "operator": "In", "values": [65, 78]},
            }
            for name in (PREPARE, PUBLISH)
        ),
    ]
}


class BadField(BadConfig):
    """Why a pod template cannot be a step. `kind` is the failure to report it as."""

    def __init__(self, field: str, message: str, kind: type[Failure] = BadConfig) -> None:
        super().__init__(message)
        self.field, self.kind = field, kind


def inject(pod_template: Resource, image: str, rules: NamespaceRules = NO_RULES) -> Resource:
    """A copy with the init container, wrapper and sidecar. A second pass changes nothing."""
    check_step(pod_template)
    program = program_of(pod_template)
    name, command = program["name"], program.get("command")
    if not (command and isinstance(command, list)):
        raise BadField(
            f"spec.containers[{name}].command",
            "a step needs a container with a command. Write it as a list.",
        )
    injected = merge_pods(pod_template, _additions(name, image, rules), overlay_first=True)
    annotations_of(injected).setdefault(WITHOUT_ROLE_ANNOTATION, name)
    if command[0] != WRAPPER:
        injected["spec"]["containers"][0]["command"] = [WRAPPER, *command]
    put_prepare_last(injected)
    return injected


def put_prepare_last(pod_template: Resource) -> None:
    """So that the user's own init containers, such as a mesh proxy, are up before it."""
    pod_template["spec"]["initContainers"].sort(key=lambda each: each["name"] == PREPARE)


def name_secrets(pod_template: Resource) -> None:
    """Lists in LW_SECRETS the program's variables that come from a Secret, for the wrapper."""
    env = program_of(pod_template).get("env") or []
    names = [each["name"] for each in env if (each.get("valueFrom") or {}).get("secretKeyRef")]
    if not names:
        return
    if not (setting := next((each for each in env if each["name"] == "LW_SECRETS"), None)):
        env.append(setting := {"name": "LW_SECRETS"})
    if "valueFrom" not in setting:
        listed = parse_list(setting.get("value") or "")
        setting["value"] = ";".join(dict.fromkeys([*listed, *names]))


def annotations_of(pod_template: Resource) -> dict[str, str]:
    return (pod_template.get("metadata") or {}).get("annotations") or {}


def container_of(pod_template: Resource, name: str) -> Resource:
    """Empty if there is none of that name."""
    spec = pod_template.get("spec") or {}
    containers = [*(spec.get("containers") or ()), *(spec.get("initContainers") or ())]
    return next((each for each in containers if each.get("name") == name), {})


def program_of(pod_template: Resource) -> Resource:
    """The container that is wrapped, or is to be. Empty if nothing says which that is."""
    containers = _ordinary_containers(pod_template)
    for each in containers:
        if WRAPPER in (each.get("command") or ())[:1]:
            return each
    named = annotations_of(pod_template).get(CONTAINER_ANNOTATION)
    if len(containers) == 1 and not named:
        return containers[0]
    return next((each for each in containers if each.get("name") == (named or MAIN)), {})


def _ordinary_containers(pod_template: Resource) -> list[Resource]:
    containers = (pod_template.get("spec") or {}).get("containers") or ()
    return [each for each in containers if each.get("name") != PUBLISH]


def check_step(pod_template: Resource) -> None:
    """All that a step needs but a command, which may still come from its image."""
    annotations, program = annotations_of(pod_template), program_of(pod_template)
    if (pod_template.get("spec") or {}).get("restartPolicy") != "Never":
        raise BadField(
            "spec.restartPolicy",
            "a step needs restartPolicy: Never, since its Job retries whole pods.",
        )
    for annotation in ("linkwork/work", "linkwork/version"):
        if not annotations.get(annotation):
            raise BadField(
                "metadata.annotations",
                f"a step needs the annotation {annotation} on its pod template.",
            )
    if not program:
        named = annotations.get(CONTAINER_ANNOTATION) or MAIN
        names = listing(each["name"] for each in _ordinary_containers(pod_template))
        raise BadField(
            "spec.containers",
            f"there is no container named {quoted(named)} among {names}. "
            f"Name the program's in the pod's annotation {CONTAINER_ANNOTATION}.",
        )
    for variable in program.get("env") or ():
        name = variable.get("name")
        if name in _SETTINGS_OF_MAIN and _source_of(variable) != _source_of(*_env(name)):
            raise BadField(
                f"spec.containers[{program['name']}].env",
                f"the container {quoted(program['name'])} sets {name}. "
                f"Use the annotation {ANNOTATION_OF[name]} instead.",
            )


def _source_of(variable: Resource) -> object:
    return ((variable.get("valueFrom") or {}).get("fieldRef") or {}).get("fieldPath")


def _additions(program: str, image: str, rules: NamespaceRules) -> Resource:
    """k8s/component/pod.yaml, which gives the reasons. No two parts of it share an object."""
    main = {
        "name": program,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "env": _env(*_SETTINGS_OF_MAIN, "LW_INDIR", "LW_OUTDIR", "LW_KEEP_ENV"),
        "volumeMounts": mounts("in", "out", "control"),
    }
    prepare = _own_container(PREPARE, "prepare", image, rules) | {
        "env": _env(*ANNOTATION_OF, "LW_INDIR", "LW_OUTDIR", "LW_POD_NAME", "LW_JOB_UID"),
        "volumeMounts": mounts("in", "out", "control", "state"),
    }
    publish = _own_container(PUBLISH, "publish", image, rules) | {
        "env": _env("LW_OUTDIR", "LW_POD_NAME"),
        "volumeMounts": [*mounts("in", "out", readOnly=True), *mounts("control", "state")],
    }
    volumes = [
        {"name": "lw-in", "emptyDir": {}},
        {"name": "lw-out", "emptyDir": {}},
        {"name": "lw-control", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}},
        {"name": "lw-state", "emptyDir": {"medium": "Memory", "sizeLimit": "8Mi"}},
    ]
    return {
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": program}},
        "spec": {"containers": [main, publish], "initContainers": [prepare], "volumes": volumes},
    }


def own_resources(rules: NamespaceRules) -> Resource:
    """Of the init container, and of the sidecar."""
    requested = min(_REQUESTED_MILLICORES, rules.millicores or _REQUESTED_MILLICORES)
    limit = {"cpu": cpu_quantity(rules.millicores)} if rules.millicores else {}
    return {
        "requests": {"cpu": cpu_quantity(requested), "memory": "128Mi"},
        "limits": {**limit, "memory": "2Gi"},
    }


def cpu_quantity(millicores: int) -> str:
    return f"{millicores}m" if millicores % 1000 else str(millicores // 1000)


def own_user(rules: NamespaceRules) -> Resource:
    return {} if rules.has_assigned_user else {"runAsUser": USER_ID, "runAsGroup": USER_ID}


def _own_container(name: str, command: str, image: str, rules: NamespaceRules) -> Resource:
    return {
        "name": name,
        "image": image,
        "args": [command],
        "envFrom": [{"configMapRef": {"name": "linkwork"}}, {"secretRef": {"name": "linkwork"}}],
        "resources": own_resources(rules),
        "securityContext": {
            "runAsNonRoot": True,
            **own_user(rules),
            "readOnlyRootFilesystem": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _env(*names: str) -> list[Resource]:
    values = {"LW_INDIR": "/lw/in", "LW_OUTDIR": "/lw/out", "LW_KEEP_ENV": "true"}
    fields = {name: f"metadata.annotations['{key}']" for name, key in ANNOTATION_OF.items()}
    fields["LW_POD_NAME"] = "metadata.name"
    fields["LW_JOB_UID"] = "metadata.labels['batch.kubernetes.io/controller-uid']"
    return [
        {"name": name, "value": values[name]}
        if name in values
        else {"name": name, "valueFrom": {"fieldRef": {"fieldPath": fields[name]}}}
        for name in names
    ]


def mounts(*directories: str, **options: Any) -> list[Resource]:
    """Each of Linkwork's volumes is named after its directory under /lw."""
    return [{"name": f"lw-{each}", "mountPath": f"/lw/{each}", **options} for each in directories]
