"""The product's nouns."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from linkwork.core.names import prefix_of

FORMAT = 3  # of the records that are written. An older gc leaves their target alone.
SUCCEEDED = "Succeeded"
Recipe = Mapping[str, str]  # a hash of each part of a definition that shapes its result
Variables = Mapping[str, str]


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @property
    def directory(self) -> str:
        """Padded to the width of the last index, so that a sorted glob is in order."""
        return f"{self.index:0{len(str(self.count - 1))}}/"

    def rest_of(self, path: str) -> str | None:
        """What follows this shard's directory in the path, which may spell it 3 or 03."""
        top, _, rest = path.partition("/")
        return rest if top.isdecimal() and top.lstrip("0") == str(self.index).lstrip("0") else None


@dataclass(frozen=True)
class Dependency:
    work: str
    version: str | None = None
    target: str | None = None  # None: the step's own
    items: tuple[str, ...] = ()


@dataclass(frozen=True)
class Gather:
    """A work, read from all the other targets whose id matches."""

    work: str
    pattern: str
    items: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.work}@{self.pattern}"


@dataclass(frozen=True)
class Input:
    """Which result an attempt read. A plain record has no attempt, so its time stands in.

    For a gather, `target` is the pattern and `attempt` is one hash over all its members.
    """

    target: str
    work: str
    attempt: str | None
    updated: str | None = None
    # Only a work with a recipe records it, and then goes by it.
    digest: str | None = field(default=None, compare=False)
    members: int | None = None  # of a gather
    sources: tuple[str, ...] = field(default=(), compare=False)  # which each member had to have

    @property
    def mark(self) -> tuple[str | None, ...]:
        """The same for two inputs that count as the same."""
        which = (self.digest,) if self.digest else (self.attempt, self.updated)
        return self.target, self.work, *which

    def is_met_by(self, present: "Input") -> bool:
        return self == present or (self.digest is not None and self.digest == present.digest)


@dataclass(frozen=True)
class RunTag:
    """What the scheduler tells a step about the run that it belongs to, for its record."""

    id: str
    recipe: Recipe | None = None
    is_outside_image: bool = False
    has_counted_shards: bool = False  # one for each piece of the split dependency
    forced_at: str | None = None  # checkpoints from before this time are not resumed
    # For each work that it gathers, the sources that make a target a member.
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Usage:
    """What a program took. Of one in a Docker container, only the time is known."""

    seconds: float
    cpu_seconds: float | None = None
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Attempt:
    target: str
    work: str  # for a shard, `<work>-<index>`
    version: str
    id: str
    started: datetime
    shard: Shard | None = None
    run: RunTag | None = None
    # Without a run, these tell which shards belong together.
    job: str | None = None
    command: str | None = None  # a hash, under `lw run`

    @property
    def group(self) -> str | None:
        is_grouped = self.shard and not self.run and (self.job or self.command)
        return short_hash(self.job, self.command) if is_grouped else None

    @property
    def whole_work(self) -> str:
        return self.work.rpartition("-")[0] if self.shard else self.work

    @property
    def recipe(self) -> Recipe | None:
        return self.run.recipe if self.run else None

    @property
    def prefix(self) -> str:
        return prefix_of(self.target, self.work, self.id)


def short_hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]
