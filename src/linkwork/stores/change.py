"""A conditional update of one document. Only the ledger may make one, as `make lint` checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

ABSENT = object()


@dataclass(frozen=True)
class Change:
    """Sets and unsets dotted paths, all or none, if each expected path holds its value."""

    expect: Mapping[str, object]
    set: Mapping[str, object] = field(default_factory=dict)
    unset: Sequence[str] = ()

    def apply_to(self, fields: dict[str, Any]) -> bool:
        """For a store that holds the document in memory. False if it is not as expected."""
        if any(_look_up(fields, path.split(".")) != value for path, value in self.expect.items()):
            return False
        for path, value in self.set.items():
            *parents, name = path.split(".")
            section = fields
            for parent in parents:
                section = section.setdefault(parent, {})
            section[name] = value
        for path in self.unset:
            *parents, name = path.split(".")
            if isinstance(holder := _look_up(fields, parents), dict):
                holder.pop(name, None)
        return True

    def __or__(self, other: "Change") -> "Change":
        """Both at once. A path that one sets and the other unsets is set."""
        values = {**self.set, **other.set}
        unset = [path for path in dict.fromkeys((*self.unset, *other.unset)) if path not in values]
        return Change({**self.expect, **other.expect}, values, unset)


def _look_up(value: object, path: Sequence[str]) -> object:
    for name in path:
        value = value.get(name, ABSENT) if isinstance(value, dict) else ABSENT
    return value
