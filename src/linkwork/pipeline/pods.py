"""Merges one pod template into another."""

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


def merge_pods(base: Resource, overlay: Resource, *, overlay_first: bool = False) -> Resource:
    """Mappings and lists of named things merge, a null removes its key, and the rest replaces.

    The volumes [a, b] with the overlay [c, b] give [a, b, c]. With `overlay_first` they give
    [c, b, a], as in Kustomize. The result shares nothing with either argument.
    """
    return _merge(copy.deepcopy(base), overlay, overlay_first)


def _merge(base: Any, overlay: Resource, overlay_first: bool) -> Resource:
    merged = dict(base) if isinstance(base, dict) else {}
    for key, value in overlay.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merge(merged.get(key), value, overlay_first)
        elif key in IDENTIFIED_BY and _all_have(IDENTIFIED_BY[key], value):
            merged[key] = _merge_entries(key, merged.get(key) or [], value, overlay_first)
        else:
            merged[key] = copy.deepcopy(value)
    return merged


def _merge_entries(
    key: str, base: list[Resource], overlay: list[Resource], overlay_first: bool
) -> list[Resource]:
    field = IDENTIFIED_BY[key]
    if not (overlay_first or _all_have(field, base)):
        base = []
    old = {entry.get(field): entry for entry in base}
    beneath = old if key in _MERGED_IN_DEPTH else {}
    new = {each[field]: _merge(beneath.get(each[field]), each, overlay_first) for each in overlay}
    if overlay_first:
        # From the list itself, since a Job may set a variable twice: P=a, and then P=$(P):b.
        return [*new.values(), *(entry for entry in base if entry.get(field) not in new)]
    return list((old | new).values())


def _all_have(field: str, entries: object) -> bool:
    return isinstance(entries, list) and all(
        isinstance(entry, dict) and isinstance(entry.get(field), str) for entry in entries
    )
