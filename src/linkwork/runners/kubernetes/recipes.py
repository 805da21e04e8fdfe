"""Reads the parts of a recipe (command, code, variables and image) from a pod template.

They come from the program's container and its volumes, so a patch to those makes the work run
again. But a template from `lw render` must have the same recipe as its pipeline file, where the
variables that Linkwork adds, such as HOME, do not count, and the key `pod` has parts of its own.
So `lw render` lists those in the annotation linkwork/not-in-recipe, and they are left out here.
"""

import copy
import json
import re
from collections.abc import Container
from dataclasses import asdict, dataclass, field
from typing import Any

from linkwork.core.errors import BadConfig
from linkwork.core.names import short_hash, wildcard
from linkwork.core.settings.reader import Reader, parse_duration, parse_list
from linkwork.model.definition import Program, Resource
from linkwork.runners.kubernetes.component import MAIN
from linkwork.runners.kubernetes.inject import (
    WRAPPER,
    annotations_of,
    container_of,
    program_container,
)

EXEMPTIONS_ANNOTATION = "linkwork/not-in-recipe"
SECRET_NAME = "linkwork-secrets"
CODE_VOLUME = "lw-code"
TMPDIR = "/lw/tmp"

_OWN_VOLUMES = {
    *("lw-in", "lw-out", "lw-control", "lw-state"),
    *("lw-work", "lw-home", "lw-tmp", "lw-shm", CODE_VOLUME),
}
_CODE_DIGEST = re.compile(r".*-([0-9a-f]{32})")  # Kustomize may add a prefix and a suffix
# What the API server fills in or drops, which must count the same whether it is there or not.
_DEFAULTS: Resource = {
    "apiVersion": "v1",
    "defaultMode": 0o644,
    "divisor": "0",
    "expirationSeconds": 3600,
    "readOnly": False,
}


@dataclass(frozen=True)
class RecipeParts:
    """The arguments of `recipe_of` that no annotation gives."""

    command: list[str]
    code: object
    env: dict[str, object]
    image: str | None


@dataclass(frozen=True)
class Exemptions:
    """The content of linkwork/not-in-recipe."""

    env: dict[str, str] = field(default_factory=dict)  # with a hash, so that a patched value counts
    env_from: list[str] = field(default_factory=list)  # the names of ConfigMaps and Secrets
    volumes: list[str] = field(default_factory=list)
    working_dir: str = ""
    pod_env: list[str] = field(default_factory=list)  # the variables that the key `pod` sets


def escaped(text: str) -> str:
    """Kubernetes expands `$(NAME)` in commands and env values, and reads `$$` as `$`."""
    return text.replace("$", "$$")


def _unescaped(text: str) -> str:
    # A NUL, which no real argument holds, keeps the reference $(A) apart from the text $$(A).
    return re.sub(r"\$[$(]", lambda match: "$" if match[0] == "$$" else "\0$(", text)


def exemptions_annotation(pod_template: Resource, program: Program) -> str:
    """A linkwork/not-in-recipe that exempts all but the command, image, code and `env`."""
    container = program_container(pod_template)
    exemptions = Exemptions(
        pod_env=[each["name"] for each in variables_of(container_of(program.pod, MAIN))],
        env={
            variable["name"]: _value_hash(variable)
            for variable in variables_of(container)
            if variable["name"] not in program.env
        },
        env_from=[_source_name(source) for source in container.get("envFrom") or ()],
        volumes=sorted(
            {mount["name"] for mount in container.get("volumeMounts") or ()} - _OWN_VOLUMES
        ),
        working_dir=container.get("workingDir") or "",
    )
    return json.dumps({key: value for key, value in asdict(exemptions).items() if value})


def exemptions_of(pod_template: Resource) -> Exemptions:
    try:
        text = annotations_of(pod_template).get(EXEMPTIONS_ANNOTATION)
        return Exemptions(**json.loads(text or "{}"))
    except (ValueError, TypeError):
        raise BadConfig(f"a damaged {EXEMPTIONS_ANNOTATION}.", "Render it again.") from None


def recipe_parts_of(pod_template: Resource, *, with_secrets: bool = False) -> RecipeParts:
    """`with_secrets`, it also counts which Secrets the program is given."""
    container, annotations = program_container(pod_template), annotations_of(pod_template)
    if not container:
        raise BadConfig(
            'no container named "main".', "Name the program's in the annotation linkwork/container."
        )
    if not with_secrets:
        container = without_secrets(container, pod_template)
    exempt = exemptions_of(pod_template)
    words = [*(container.get("command") or ()), *(container.get("args") or ())]
    return RecipeParts(
        command=[_unescaped(word) for word in (words[1:] if words[:1] == [WRAPPER] else words)],
        code=_code(pod_template, container, exempt),
        env=_env(container, exempt) | _other_environment(container, annotations, exempt),
        image=container.get("image"),
    )


def without_secrets(container: Resource, pod_template: Resource) -> Resource:
    """The container without the variables and mounts that come from Secrets."""
    sources = _volume_sources(pod_template)
    env, env_from, mounts = (container.get(key) or () for key in ("env", "envFrom", "volumeMounts"))
    return container | {
        "env": [each for each in env if not (each.get("valueFrom") or {}).get("secretKeyRef")],
        "envFrom": [each for each in env_from if not each.get("secretRef")],
        "volumeMounts": [each for each in mounts if not _is_secret(sources.get(each["name"], {}))],
    }


def _is_secret(source: Resource) -> bool:
    return all("secret" in each for each in source.get("projected", {}).get("sources") or [source])


def variables_of(container: Resource) -> list[Resource]:
    """Without secrets, and without Linkwork's settings, which the wrapper never passes on."""
    return [
        variable
        for variable in container.get("env") or ()
        if not variable["name"].startswith("LW_")
        and not _names_our_secret((variable.get("valueFrom") or {}).get("secretKeyRef"))
    ]


def _names_our_secret(reference: Resource | None) -> bool:
    return SECRET_NAME in (reference or {}).get("name", "")  # Kustomize may add a prefix


def _value_hash(variable: Resource) -> str:
    return short_hash(variable.get("value") or "")


def _source_name(source: Resource) -> str:
    return str((source.get("configMapRef") or source.get("secretRef") or {}).get("name", ""))


def _env(container: Resource, exempt: Exemptions) -> dict[str, object]:
    env: dict[str, object] = {}
    for variable in variables_of(container):
        name = variable["name"]
        if exempt.env.get(name) != _value_hash(variable):
            source = without_defaults(variable.get("valueFrom"))
            value = source or _unescaped(variable.get("value") or "")
            env[name] = [env[name], value] if name in env else value  # as in P=$(P):/more
    return env


def _other_environment(
    container: Resource, annotations: dict[str, str], exempt: Exemptions
) -> dict[str, object]:
    """envFrom, workingDir and pass-env. Their keys start with `=`, as no variable's name can."""
    found: dict[str, object] = {}
    sources = list(container.get("envFrom") or ())
    for name in exempt.env_from:
        # Kustomize may rename "site" to "team-site-v2". Take the shortest name that contains it.
        if renamed := [source for source in sources if name in _source_name(source)]:
            sources.remove(min(renamed, key=lambda source: len(_source_name(source))))
    if sources := [each for each in sources if not _names_our_secret(each.get("secretRef"))]:
        found["=envFrom"] = without_defaults(sources)
    if (directory := container.get("workingDir") or "") != exempt.working_dir:
        found["=workingDir"] = directory
    if (passed := annotations.get("linkwork/pass-env", "").strip()) != "*":
        found["=pass-env"] = passed
    return found


def _code(pod_template: Resource, container: Resource, exempt: Exemptions) -> object:
    archive = _volume_sources(pod_template).get(CODE_VOLUME)
    digest = _CODE_DIGEST.match((archive or {}).get("configMap", {}).get("name", ""))
    code = digest[1] if digest else archive
    mounted = mounts_of(container, pod_template, exempt.volumes)
    return [code, mounted] if mounted else code


def mounts_of(
    container: Resource, pod_template: Resource, exempt: Container[str] = ()
) -> dict[str, Any]:
    """By its path, each mount but Linkwork's own, and the source of its volume."""
    sources = _volume_sources(pod_template)
    return {
        mount["mountPath"]: [
            without_defaults(mount | {"name": None}),
            copy.deepcopy(sources.get(mount["name"])),
        ]
        for mount in container.get("volumeMounts") or ()
        if mount["name"] not in _OWN_VOLUMES and mount["name"] not in exempt
    }


def _volume_sources(pod_template: Resource) -> dict[str, Resource]:
    volumes = (pod_template.get("spec") or {}).get("volumes") or ()
    return {volume["name"]: _volume_source(volume) for volume in volumes}


def _volume_source(volume: Resource) -> Resource:
    source: Resource = without_defaults(volume | {"name": None})
    # These start empty, and their size is a resource like any other.
    return {} if source.keys() <= {"emptyDir", "ephemeral"} else source


def without_defaults(value: Any) -> Any:
    if isinstance(value, list):
        return [without_defaults(each) for each in value]
    if isinstance(value, dict):
        return {
            key: without_defaults(each)
            for key, each in value.items()
            if each not in (None, "", _DEFAULTS.get(key))
        }
    return value


def pass_env_patterns(pod_template: Resource) -> tuple[str, ...]:
    """Patterns for the container's variables that reach its program."""
    return parse_list(annotations_of(pod_template).get("linkwork/pass-env") or "") or ("*",)


def program_in(pod_template: Resource) -> Program:
    """A template's program, for `lw debug`. It lacks the variables that only a cluster can fill."""
    container, annotations = program_container(pod_template), annotations_of(pod_template)
    plain = (each for each in variables_of(container) if "valueFrom" not in each)
    passed = [wildcard(name) for name in pass_env_patterns(pod_template)]
    with Reader({"LW_CHECKPOINT": annotations.get("linkwork/checkpoint", "")}) as read:
        interval = read.optional("LW_CHECKPOINT", parse_duration)
    return Program(
        command=tuple(recipe_parts_of(pod_template).command),
        image=container.get("image"),
        env={
            each["name"]: _unescaped(each.get("value") or "")
            for each in plain
            if any(pattern.match(each["name"]) for pattern in passed)
            if (each["name"], each.get("value")) != ("TMPDIR", TMPDIR)  # only a pod has /lw/tmp
        },
        checkpoint=interval,
    )
