"""Makes a step of each labelled Job, CronJob and Pod among a user's resources."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from linkwork.core.errors import BadConfig, Unavailable
from linkwork.core.log import logger
from linkwork.core.names import wildcard
from linkwork.core.settings.namespace import NamespaceRules
from linkwork.core.text import listing, quoted
from linkwork.model.definition import Resource
from linkwork.runners.kubernetes.annotations import (
    check_spelling,
    check_types,
    check_values,
    misspelt,
)
from linkwork.runners.kubernetes.component import PUBLISH
from linkwork.runners.kubernetes.inject import (
    WRAPPER,
    BadField,
    check_step,
    inject,
    name_secrets,
    program_of,
)
from linkwork.runners.kubernetes.recipes import escaped, passed_names
from linkwork.runners.kubernetes.yaml_stream import edited, is_text, value_at

if TYPE_CHECKING:
    from linkwork.runners.kubernetes.registry import Startup

LABEL = "linkwork/inject"
_POD_AT = {
    ("v1", "Pod"): (),
    ("batch/v1", "Job"): ("spec", "template"),
    ("batch/v1", "CronJob"): ("spec", "jobTemplate", "spec", "template"),
}

ReadStartup = Callable[[str, str | None], "Startup"]  # from an image and an architecture


class Injector:
    def __init__(self, image: str, rules: NamespaceRules, read_startup: ReadStartup) -> None:
        """`image` is Linkwork's own."""
        self._image, self._rules, self._read_startup = image, rules, read_startup

    def stream(self, content: bytes) -> str:
        return edited(content, self._resource, holding="linkwork")

    def _resource(self, resource: Any) -> Any:
        kind, items = value_at(resource, "kind"), value_at(resource, "items")
        if isinstance(kind, str) and kind.endswith("List") and isinstance(items, list):
            made = [self._resource(item) for item in items]
            is_same = all(old is new for old, new in zip(items, made, strict=True))
            return resource if is_same else resource | {"items": made}

        path = _POD_AT.get((str(value_at(resource, "apiVersion")), str(kind)))
        label = value_at(resource, "metadata", "labels", LABEL)
        name = value_at(resource, "metadata", "name") or value_at(
            resource, "metadata", "generateName"
        )
        subject = f"{kind} {quoted(name or '')}"
        if (
            label is None
            and path
            and value_at(resource, *path, "metadata", "labels", LABEL) == "true"
        ):
            _warn(f"{subject} is left as it is. Move {LABEL} from its pod to its metadata.labels.")
        elif path is not None and _is_meant_as_a_step(value_at(resource, *path), label):
            _warn(f'{subject} is left as it is. To make it a step, label it {LABEL}: "true".')
        if label is not None and path is not None and not is_text(label):
            raise BadConfig(f"{subject}, metadata.labels.{LABEL}: not text.", "Put it in quotes.")
        if label != "true":
            return resource
        if path is None:
            _warn(f"{subject} has {LABEL}, but is left as it is: a step is a Job, CronJob or Pod.")
            return resource

        try:
            pod = self._step(value_at(resource, *path), subject)
        except BadField as error:
            field = ".".join((*path, error.field))
            raise error.kind(f"{subject}, {field}: {error.cause}", error.remedy) from None
        except (AttributeError, LookupError, TypeError):
            raise BadConfig(
                f"{subject}, {'.'.join(path) or 'spec'}: a field is missing, or of the wrong type.",
                "Find it with kubectl apply --dry-run=server.",
            ) from None
        # As the Component does, so that a second pass of either selects nothing.
        return _with(_with(resource, path, pod), ("metadata", "labels", LABEL), "done")

    def _step(self, original: Resource, subject: str) -> Resource:
        pod = copy.deepcopy(original)
        check_types(pod)
        check_spelling(pod)
        for key, nearest in misspelt(pod):
            _warn(f"{subject}: the annotation {quoted(key)} is ignored. Did you mean {nearest}?")
        check_step(pod)  # before the registry is asked
        check_values(pod)
        program = program_of(pod)
        if not program.get("command"):
            self._spell_out_command(pod, program)
        step = inject(pod, self._image, self._rules)
        name_secrets(step)
        _warn_of_other_containers(pod, program, subject)
        _warn_of_lost_variables(pod, program, subject)
        return step

    def _spell_out_command(self, pod: Resource, program: Resource) -> None:
        field, image = f"spec.containers[{program['name']}].image", program.get("image")
        if not image or not isinstance(image, str):
            raise BadField(field, "there is none.", "Name the program's image.")
        architecture = value_at(pod, "spec", "nodeSelector", "kubernetes.io/arch")
        try:
            startup = self._read_startup(image, architecture)
        except (BadConfig, Unavailable) as error:
            raise BadField(
                field,
                f"the ENTRYPOINT of {quoted(image)} cannot be read: {error.cause}",
                f"{error.remedy.removesuffix('.')}, or give the container a command.",
                type(error),
            ) from None
        # As in Kubernetes, `args` replace CMD. Only they may refer to a $(NAME).
        arguments = program.get("args") or [escaped(word) for word in startup.cmd]
        if not (startup.entrypoint or arguments):
            raise BadField(
                field, f"{quoted(image)} has no ENTRYPOINT or CMD.", "Give the container a command."
            )
        program["image"] = startup.pinned
        program["command"] = [WRAPPER, *map(escaped, startup.entrypoint)]
        if arguments:
            program["args"] = arguments


def _is_meant_as_a_step(pod: Any, label: object) -> bool:
    has_work = value_at(pod, "metadata", "annotations", "linkwork/work")
    is_wrapped = WRAPPER in str(value_at(pod, "spec", "containers"))
    return bool(has_work) and not is_wrapped and label not in ("true", "false")


def _warn_of_other_containers(pod: Resource, program: Resource, subject: str) -> None:
    for other in pod["spec"]["containers"]:
        if other is not program and other["name"] != PUBLISH:
            _warn(
                f"{subject} does not end while its container {quoted(other['name'])} runs. If that "
                "is a sidecar, move it to initContainers, with restartPolicy: Always."
            )


def _warn_of_lost_variables(pod: Resource, program: Resource, subject: str) -> None:
    passed = passed_names(pod)
    variables = program.get("env") or ()
    words = [*program["command"], *(program.get("args") or ())]
    # Kubernetes itself puts a variable into these, so it has a use without reaching the program.
    expanded = "\0".join(map(str, [*words, *(each.get("value") for each in variables)]))
    lost = {
        name
        for name in (each["name"] for each in variables)
        if not name.startswith("LW_") and f"$({name})" not in expanded.replace("$$", "")
        if not any(wildcard(pattern).match(name) for pattern in passed)
    }
    if lost:
        _warn(
            f"{subject}: the program in {quoted(program['name'])} will not get {listing(lost)}. "
            "Add the names that it needs to the annotation linkwork/pass-env, or remove that."
        )


def _warn(message: str) -> None:
    logger().warning(message)


def _with(holder: Any, path: tuple[str, ...], value: Any) -> Any:
    """A copy, since a YAML anchor may share any of these mappings with another place."""
    return holder | {path[0]: _with(holder.get(path[0]), path[1:], value)} if path else value
