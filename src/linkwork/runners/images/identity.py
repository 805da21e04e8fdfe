"""What tells one image from another, whether a registry or an engine describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from linkwork.core.names import short_hash

_SEEN_BY_A_PROGRAM = ("Env", "Entrypoint", "Cmd", "User", "WorkingDir")


@dataclass(frozen=True)
class Image:
    identity: str  # of an index, that of each architecture, joined by +
    pinned: str  # a name that no other image can get


def identity_of(layers: Sequence[str], config: Mapping[str, Any] | None) -> str:
    """`layers` are the digests of the unpacked layers.

    No digest of the whole would do. A manifest's changes with the compression, and Docker with
    containerd's image store does not tell the config's.
    """
    return short_hash(list(layers), [(config or {}).get(key) or None for key in _SEEN_BY_A_PROGRAM])
