"""What a work reads and writes, and into how many shards it falls."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from linkwork.core.names import parse_target, parse_work
from linkwork.core.text import quoted

MOST_SHARDS = 10_000
REFERENCE = re.compile(r"\$\{(?P<work>[0-9a-zA-Z][0-9a-zA-Z_-]*)\.(?P<key>[^}]+)\}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
Recipe = Mapping[str, str]  # a hash of each part of a definition that shapes its result
Variables = Mapping[str, str]


@dataclass(frozen=True)
class Dependency:
    """A work that must have a result before this one runs, and the `items` to download from it."""

    work: str
    version: str | None = None
    target: str | None = None  # None: the step's own
    items: tuple[str, ...] = ()
    # Only a `${work.key}` names it, so the program is given that value and nothing else.
    is_implied: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class Gather:
    """A work, read from all the other targets whose id matches."""

    work: str
    pattern: str
    items: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.work}@{self.pattern}"


def parse_variable_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        # What follows an = may be a secret.
        shown = quoted(re.sub(r"(?s)=.+", "=...", name)[:80])
        raise ValueError(
            f"has {shown}, which is not a variable's name. Use letters, digits and _, "
            "and no digit first"
        )
    if name.startswith("LW_"):
        raise ValueError(f"has {name}, but LW_ marks Linkwork's settings. Rename it")
    return name


def works_referred_to(variables: Variables) -> list[str]:
    found = (match["work"] for value in variables.values() for match in REFERENCE.finditer(value))
    return sorted(set(found))


@dataclass(frozen=True)
class Matrix:
    """Each combination of the values is a shard. The last variable changes fastest."""

    axes: Sequence[tuple[str, Sequence[str]]]

    def __post_init__(self) -> None:
        for name, values in self.axes:
            if not values:
                raise ValueError(f"gives {name} no value. Add one, or remove the variable")
            value, times = Counter(values).most_common(1)[0]
            if times > 1:
                raise ValueError(f"gives {name} the value {quoted(value)} twice. Keep one")
        if self.size > MOST_SHARDS:
            raise ValueError(f"has more combinations than the {MOST_SHARDS:,} shards of a work")

    @property
    def size(self) -> int:
        return math.prod(len(values) for _, values in self.axes)

    def combination(self, index: int) -> dict[str, str]:
        chosen = []
        for name, values in reversed(self.axes):
            index, place = divmod(index, len(values))
            chosen.append((name, values[place]))
        return dict(reversed(chosen))


@dataclass(frozen=True)
class Wiring:
    """How a work is connected to others, whether a pipeline file or `LW_` variables said so."""

    dependencies: tuple[Dependency, ...] = ()
    outputs: tuple[str, ...] = ()
    shards: int | None = None
    split: str | None = None
    gathers: tuple[Gather, ...] = ()
    matrix: Matrix | None = None
    env: Variables = field(default_factory=dict)  # in which `${work.key}` is resolved
    # Its shards are not told their index or their number, so a new shard disturbs no other.
    hides_index: bool = field(default=False, compare=False)

    @property
    def has_counted_shards(self) -> bool:
        """Whether it has a shard for each piece of its split, however many there are."""
        return self.split is not None and self.shards is None

    @property
    def needed_works(self) -> list[str]:
        reads: Sequence[Dependency | Gather] = (*self.dependencies, *self.gathers)
        return [each.work for each in reads]


def with_works_referred_to(
    dependencies: tuple[Dependency, ...], env: Variables
) -> tuple[Dependency, ...]:
    """`${work.key}` makes that work a dependency."""
    named = {dependency.work: dependency for dependency in dependencies}
    for work in works_referred_to(env):
        if other := named.setdefault(work, Dependency(work, is_implied=True)).target:
            raise ValueError(
                f"refers to {quoted(work)} on the step's own target, but that work is read from "
                f"{quoted(other)}. Let the program take the value from a file"
            )
    return tuple(named.values())


def check_gathers(gathers: Sequence[Gather], dependencies: Sequence[Dependency]) -> None:
    downloaded = {dependency.work for dependency in dependencies if dependency.items}
    for gather in gathers:
        if gather.items and gather.work in downloaded:
            raise ValueError(
                f"takes items from {quoted(gather.work)}, as a dependency does, and both would "
                "lie in one directory. Keep one"
            )
    for name, times in Counter(map(str, gathers)).items():
        if times > 1:
            raise ValueError(f"names {quoted(name)} twice. Keep one")


def parse_gather(work: str, pattern: str, items: tuple[str, ...]) -> Gather:
    part = "work"
    try:
        parse_work(work)
        part = "pattern"
        return Gather(work, parse_target(pattern), items)
    except ValueError as error:
        raise ValueError(f"the {part} {error}") from None
