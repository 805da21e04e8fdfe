"""Lays one pod template over another."""

import copy
from typing import Any

from linkwork.model.definition import Resource

# The lists that merge entry by entry, and the field that tells their entries apart.
IDENTIFIED_BY = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "resourceClaims": "name",
    "schedulingGates": "name",
    "volumeMounts": "mountPath",
}
# Other entries are replaced whole: merged, a volume or a variable could end up with two sources.
_MERGED_IN_DEPTH = ("containers", "initContainers")


def merge_pods(base: Resource, overlay: Resource) -> Resource:
    """Mappings and lists of named things merge, a null removes its key, and the rest replaces.

    New entries follow those of `base`. The result shares nothing with either argument.
    """
    merged = copy.deepcopy(base)
    for key, value in overlay.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge_value(key, merged.get(key), value)
    return merged


def _merge_value(key: str, base: Any, overlay: Any) -> Any:
    if isinstance(overlay, dict):
        return merge_pods(base if isinstance(base, dict) else {}, overlay)
    if key in IDENTIFIED_BY and _all_have(IDENTIFIED_BY[key], overlay):
        return _merge_entries(key, base if _all_have(IDENTIFIED_BY[key], base) else [], overlay)
    return copy.deepcopy(overlay)


def _all_have(field: str, entries: object) -> bool:
    return isinstance(entries, list) and all(
        isinstance(entry, dict) and isinstance(entry.get(field), str) for entry in entries
    )


def _merge_entries(key: str, base: list[Resource], overlay: list[Resource]) -> list[Resource]:
    field = IDENTIFIED_BY[key]
    merged = {entry[field]: entry for entry in base}
    for entry in overlay:
        beneath = merged.get(entry[field], {}) if key in _MERGED_IN_DEPTH else {}
        merged[entry[field]] = merge_pods(beneath, entry)
    return list(merged.values())
