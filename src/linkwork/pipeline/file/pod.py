"""Reads a work's key `pod`, which is a part of a Kubernetes pod template.

The rest of a pipeline file is read as text. Here, 1 is a number and true is a boolean.
"""

import math
from collections.abc import Mapping
from typing import Any

from yaml.constructor import SafeConstructor

from linkwork.core.text import quoted
from linkwork.model.definition import Resource
from linkwork.pipeline.file.nodes import YAML_TAG, Value
from linkwork.pipeline.pods import IDENTIFIED_BY

POD_KEYS = ("spec", "metadata")
_NULL = f"{YAML_TAG}null"
_TYPED = {YAML_TAG + name for name in ("null", "bool", "int", "float")}
_REMEDIES_FOR_MAIN = {
    "image": "Use the work's `image`",
    "command": "Use the work's `run`",
    "args": "Use the work's `run`",
    "workingDir": "The program starts beside its code, in and out: use cd in `run`",
}


def read_pod(pod: Value) -> Resource:
    parts = pod.fields(POD_KEYS)
    if metadata := parts.get("metadata"):
        _non_null_entries(metadata)
    if spec := parts.get("spec"):
        _check_spec(_non_null_entries(spec))
    return {key: _json_value(value) for key, value in parts.items()}


def _non_null_entries(mapping: Value) -> dict[str, Value]:
    """A mapping's entries without the nulls, which only remove what `defaults` gave."""
    if mapping.node.tag == _NULL:
        return {}
    return {key: value for key, value in mapping.entries().items() if value.node.tag != _NULL}


def _check_spec(spec: Mapping[str, Value]) -> None:
    if (policy := spec.get("restartPolicy")) and policy.text() != "Never":
        raise policy.mistake("must be Never. To try a program again, use the work's `retries`")
    _named_entries(spec, "volumes")
    containers = _named_entries(spec, "containers")
    for container in (*containers.values(), *_named_entries(spec, "initContainers").values()):
        _named_entries(container, "env")
        _named_entries(container, "volumeMounts")
    for key, value in containers.get("main", {}).items():
        if key in _REMEDIES_FOR_MAIN:
            raise value.mistake(
                f'cannot be set for the container "main". {_REMEDIES_FOR_MAIN[key]}'
            )


def _named_entries(owner: Mapping[str, Value], key: str) -> dict[str, dict[str, Value]]:
    if not (entries := owner.get(key)):
        return {}
    field = IDENTIFIED_BY[key]
    rule = f"a list of mappings that each have a {field}, as in [{{{field}: ...}}]"
    if not entries.is_list:
        raise entries.wrong_type(rule)
    found = {}
    for entry in entries.as_list():
        fields = _non_null_entries(entry) if entry.is_mapping else {}
        name = _json_value(fields[field]) if field in fields else None
        if not (name and isinstance(name, str)):
            raise entry.mistake(f"must be {rule}. Give this entry a {field} that is text")
        if name in found:
            raise entry.mistake(f"has the {field} {quoted(name)} twice. Keep one")
        found[name] = fields
    return found


def _json_value(value: Value) -> Any:
    if value.is_mapping:
        return {key: _json_value(entry) for key, entry in value.entries().items()}
    if value.is_list:
        return [_json_value(item) for item in value.as_list()]
    # Dates stay text, and so does 12:30, which YAML 1.1 takes for 750 and kubectl does not.
    if value.node.tag not in _TYPED or ":" in value.text():
        return value.text()
    try:
        scalar = SafeConstructor().construct_object(value.node)
        if scalar is None or math.isfinite(scalar):
            return scalar
    except (ValueError, LookupError, OverflowError):
        pass
    raise value.mistake(f"({quoted(value.text()[:80])}) has no JSON form. Put it in quotes")
