"""The parts of a recipe for what only a pod gives its program: variables, mounts and ConfigMaps.

A ConfigMap counts by the keys that reach the program, and not by its name, which Kustomize may
change. A Secret does not count at all.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from linkwork.core.names import short_hash
from linkwork.model.definition import Definition, Program, Resource
from linkwork.runners.kubernetes.component import MAIN
from linkwork.runners.kubernetes.inject import container_of, program_container
from linkwork.runners.kubernetes.recipes import (
    exemptions_of,
    mounts_of,
    variables_of,
    without_defaults,
    without_secrets,
)

_REFERENCES = ("configMap", "configMapRef", "configMapKeyRef")
_OWN_METADATA = re.compile(r"metadata\.(annotations|labels)(?:\['(.+)'\])?")
NO_POD = short_hash({})  # of a program that gets nothing from one


@dataclass(frozen=True)
class ConfigMapUse:
    name: str
    keys: tuple[str, ...]  # none: all of them
    is_env: bool

    def contents_in(self, config_map: Resource | None) -> object:
        if config_map is None:
            return None
        held = (config_map.get("data") or {}) | (config_map.get("binaryData") or {})
        if self.keys and all(key in held for key in self.keys):
            return {key: held[key] for key in self.keys}
        # The wrapper passes on none of Linkwork's settings.
        return {k: value for k, value in held.items() if not (self.is_env and k[:3] == "LW_")}


def given_by_pod(definition: Definition) -> tuple[str, list[ConfigMapUse]]:
    """The part `pod`, and the ConfigMaps among it. They are the same for a file's templates."""
    body = definition.body
    pod = body.pod if isinstance(body, Program) else body["spec"]["template"]
    try:
        given = _given(pod, definition)
        uses = list(_take_names(given, pod.get("metadata") or {}))
    except (AttributeError, LookupError, TypeError):  # Kubernetes will refuse it, and say why
        return short_hash(pod), []
    return short_hash(given), uses


def config_maps_part(uses: list[ConfigMapUse], read: Callable[[str], Resource | None]) -> str:
    return short_hash([use.contents_in(read(use.name)) for use in uses])


def _given(pod: Resource, definition: Definition) -> Resource:
    is_file = isinstance(definition.body, Program)
    main = without_secrets(container_of(pod, MAIN) if is_file else program_container(pod), pod)
    variables = variables_of(main)
    if definition.is_rendered:  # the others are Linkwork's own, or count as the work's `env`
        variables = [each for each in variables if each["name"] in exemptions_of(pod).pod_env]
    given = {
        "env": {each["name"]: without_defaults(each) for each in variables},
        "envFrom": without_defaults(main["envFrom"]),
        "mounts": mounts_of(main, pod),
    }
    for mount, source in given["mounts"].values():
        if "subPath" in mount and "configMap" in (source or {}):
            source["configMap"].setdefault("items", [{"key": mount["subPath"]}])
        if "projected" in (source or {}):
            sources = source["projected"]["sources"]
            sources[:] = (each for each in sources if "secret" not in each)
    return {name: part for name, part in given.items() if part}


def _take_names(value: Any, metadata: Resource) -> Iterator[ConfigMapUse]:
    """Takes out the ConfigMaps' names, and puts in the labels and annotations that are read."""
    if isinstance(value, list):
        for each in value:
            yield from _take_names(each, metadata)
    for field, each in sorted(value.items()) if isinstance(value, dict) else ():
        if field in _REFERENCES and isinstance(each, dict):
            keys = [item["key"] for item in (each, *each.get("items", ())) if "key" in item]
            yield ConfigMapUse(str(each.pop("name", "")), tuple(keys), field == "configMapRef")
        elif field == "fieldRef" and (read := _OWN_METADATA.fullmatch(each.get("fieldPath", ""))):
            each["values"] = {
                key: text
                for key, text in (metadata.get(read[1]) or {}).items()
                if read[2] in (None, key) and not _is_added_by_linkwork(key)
            }
        else:
            yield from _take_names(each, metadata)


def _is_added_by_linkwork(key: str) -> bool:
    return key.startswith(("linkwork/", "kubectl.kubernetes.io/", "eks.amazonaws.com/"))
