"""A conditional update of one document. Only the ledger may make one, as `make lint` checks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

ABSENT = object()


@dataclass(frozen=True)
class Change:
    """Sets and unsets dotted paths, all or none, if each expected path holds its value."""

    expect: Mapping[str, object]
    set: Mapping[str, object] = field(default_factory=dict)
    unset: Sequence[str] = ()

    def __or__(self, other: "Change") -> "Change":
        """Both at once. A path that one sets and the other unsets is set."""
        values = {**self.set, **other.set}
        unset = [path for path in dict.fromkeys((*self.unset, *other.unset)) if path not in values]
        return Change({**self.expect, **other.expect}, values, unset)
