"""Why a work is not current."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Verdict:
    """Why a work is not current. Code goes by the kind, and the reason is for people.

    missing     it has no result
    incomplete  its result lacks shards, or did not succeed
    definition  its definition asks for another result
    inputs      what it read has been replaced, or surely will be
    upstream    what it read is stale, but may come out the same when it is made again
    requested   nothing is wrong with it, but it is being forced or replaced
    unknown     the members of its gather have yet to be looked at
    """

    kind: Literal[
        "missing", "incomplete", "definition", "inputs", "upstream", "requested", "unknown"
    ]
    summary: str
    detail: str = ""

    @property
    def reason(self) -> str:
        return f"{self.summary} ({self.detail})" if self.detail else self.summary
