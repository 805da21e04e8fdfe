"""What a work reads and writes, when it is made, and into how many shards it falls."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from linkwork.core.names import PLAIN_STAR, parse_target, parse_work, wildcard
from linkwork.core.text import printable, quoted

MOST_SHARDS = 10_000
REFERENCE = re.compile(r"\$\{(?P<name>[0-9a-zA-Z][0-9a-zA-Z_-]*)\.(?P<key>[^}]+)\}")
OWN_TARGET = "${target}"
PLAIN_DOLLAR = "${$}"  # a $ from a param's value, which must not start a reference
PLACEHOLDER = re.compile(rf"{REFERENCE.pattern}|{re.escape(OWN_TARGET)}|{re.escape(PLAIN_DOLLAR)}")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
Recipe = Mapping[str, str]  # a hash of each part of a definition that shapes its result
Variables = Mapping[str, str]


class Condition(NamedTuple):
    """One entry of `when` or `where`, such as `sample.layout: [paired, mate*]`."""

    name: str
    key: str
    patterns: tuple[str, ...]

    def holds_for(self, text: str) -> bool:
        """A wildcard does not match an empty cell."""
        return any(wildcard(each).match(text) for each in self.patterns if text or not each)

    @property
    def subject(self) -> str:
        return printable(f"{self.name}.{self.key}")

    @property
    def wanted(self) -> str:
        return " or ".join(quoted(each.replace(PLAIN_STAR, "*")) for each in self.patterns)


Conditions = tuple[Condition, ...]


class Selection(NamedTuple):
    """Whose results a gather reads."""

    work: str
    pattern: str
    where: Conditions = ()

    def __str__(self) -> str:
        where = " and ".join(f"{each.subject} is {each.wanted}" for each in self.where)
        named = printable(f"{self.work}@{self.pattern.replace(PLAIN_STAR, '*')}")
        return f"{named} where {where}" if where else named


@dataclass(frozen=True)
class Dependency:
    """A work that must have a result before this one runs, and the `items` to download from it."""

    work: str
    version: str | None = None
    target: str | None = None  # None: the step's own. It may hold references.
    items: tuple[str, ...] = ()
    # Only a `${work.key}` or `when` names it, so the program is given no more than that value.
    is_implied: bool = field(default=False, compare=False)
    alias: str | None = None  # the name of an entry in the long form
    metadata: tuple[str, ...] | None = None  # the keys that the program sees. None: all

    @property
    def name(self) -> str:
        """Its directory under `in/`, and what references call it."""
        return self.alias or self.work

    @property
    def has_references(self) -> bool:
        return bool(self.target and PLACEHOLDER.search(self.target))


@dataclass(frozen=True)
class Gather:
    """A work, read from all the targets whose id matches, and whose sources meet `where`."""

    work: str
    pattern: str
    items: tuple[str, ...] = ()
    alias: str | None = None
    metadata: tuple[str, ...] | None = None
    where: Conditions = ()
    is_partial: bool = False  # it goes ahead without the members that have failed

    @property
    def name(self) -> str:
        return self.alias or self.work

    @property
    def selection(self) -> Selection:
        return Selection(self.work, self.pattern, self.where)

    @property
    def texts(self) -> list[str]:
        """Those that may hold references."""
        return [self.pattern, *(pattern for each in self.where for pattern in each.patterns)]

    def __str__(self) -> str:
        return str(self.selection)


def are_optional(items: Sequence[str]) -> bool:
    return bool(items) and all(item.endswith("?") for item in items)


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


def names_referred_to(texts: Iterable[str]) -> list[str]:
    return sorted({match["name"] for text in texts for match in REFERENCE.finditer(text)})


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
    when: Conditions = ()
    skipped_because: str | None = None  # its `when` asks for another value of a param
    target: str | None = None  # the only one on which it is made

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Wiring":
        """The reverse of `dataclasses.asdict`."""
        own = _with_tuples(fields)
        matrix, gathers = own.get("matrix"), map(_with_tuples, own["gathers"])
        own["dependencies"] = tuple(Dependency(**_with_tuples(d)) for d in own["dependencies"])
        own["gathers"] = tuple(
            replace(Gather(**g), where=conditions_in(g["where"])) for g in gathers
        )
        own["matrix"] = matrix and Matrix(tuple((n, tuple(each)) for n, each in matrix["axes"]))
        own["when"] = conditions_in(own["when"])
        return cls(**own)

    def entry(self, name: str) -> Dependency:
        return next(each for each in self.dependencies if each.name == name)

    @property
    def names_judged(self) -> list[str]:
        """The entries whose metadata `when` looks at."""
        return sorted({condition.name for condition in self.when})

    @property
    def names_for_targets(self) -> list[str]:
        """The entries whose metadata says which other targets it reads."""
        targets = [each.target for each in self.dependencies if each.target]
        return names_referred_to([*targets, *(t for each in self.gathers for t in each.texts)])

    def can_do_without(self, needed: Dependency) -> bool:
        """Whether it still runs if that dependency is skipped."""
        return are_optional(needed.items) and needed.name not in (
            self.split,
            *self.names_judged,
            *self.names_for_targets,
            *names_referred_to(self.env.values()),
        )

    @property
    def has_counted_shards(self) -> bool:
        """Whether it has a shard for each piece of its split, however many there are."""
        return self.split is not None and self.shards is None

    @property
    def needed_works(self) -> list[str]:
        reads: Sequence[Dependency | Gather] = (*self.dependencies, *self.gathers)
        return [each.work for each in reads]


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(each) if isinstance(each, list) else each for name, each in fields.items()}


def conditions_in(listed: Iterable[Any]) -> Conditions:
    """As JSON or BSON gives them back. Raises TypeError or ValueError."""
    return tuple(Condition(name, key, tuple(patterns)) for name, key, patterns in listed)


def with_implied(wiring: Wiring, names: Iterable[str]) -> Wiring:
    """A name in `${name.key}` or in `when` is a dependency, also if `depends` lacks it."""
    named = {dependency.name: dependency for dependency in wiring.dependencies}
    for name in names:
        entry = named.setdefault(name, Dependency(name, is_implied=True))
        if entry.target and not entry.alias:
            raise ValueError(
                f"refers to {quoted(name)} on the step's own target, but that work is read from "
                f"{quoted(entry.target)}. Give that entry a name of its own, as in "
                f"other: {{work: {name}, target: ...}}"
            )
    return replace(wiring, dependencies=tuple(named.values()))


def check_gathers(gathers: Sequence[Gather], dependencies: Sequence[Dependency]) -> None:
    downloaded = {dependency.name for dependency in dependencies if dependency.items}
    first_of: dict[str, Gather] = {}
    for gather in gathers:
        if gather.items and gather.name in downloaded:
            raise ValueError(
                f"takes items from {quoted(gather.name)}, as a dependency does, and both would "
                f"lie in one directory. Keep one, or rename one, as in all: {{work: {gather.work}}}"
            )
        first = first_of.setdefault(gather.name, gather)
        if first is not gather and (first.alias or gather.alias):
            raise ValueError(f"has two entries for in/{gather.name}. Rename one")
    for (name, _), times in Counter((str(each), each.name) for each in gathers).items():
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
