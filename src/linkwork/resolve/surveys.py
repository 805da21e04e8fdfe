"""Who the members of a gather are, and where each of them stands."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from shlex import join
from typing import NamedTuple

from linkwork.core.errors import BadData, NotReady
from linkwork.core.names import PLAIN_STAR, joint_hash, wildcard
from linkwork.core.text import listing, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.document import Document
from linkwork.model.record import Input
from linkwork.model.wiring import Condition, Selection
from linkwork.model.work import Work
from linkwork.resolve.references import BadReference, cells_of, unmet_condition
from linkwork.stores.ports import View


class MemberIds(NamedTuple):
    """The two ids of a member's result. A reader with a recipe goes by the digest."""

    by_attempt: str
    by_digest: str

    @classmethod
    def of(cls, work: Work) -> "MemberIds":
        identity = work.identity
        by_attempt = str(identity.attempt or identity.updated)
        return cls(by_attempt, identity.digest or by_attempt)


@dataclass
class Survey:
    """One look at all targets that match. It keeps little of each, so there can be very many."""

    selection: Selection
    own_sources: tuple[str, ...] = ()  # the gathered work's
    marks: dict[str, MemberIds] = field(default_factory=dict)  # of complete results, in order of id
    lacking: dict[str, str] = field(default_factory=dict)  # why a member has no complete result
    stale: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    unclear: dict[str, str] = field(default_factory=dict)  # why a target may or may not be a member
    has_unclear_cells: bool = False  # and not only missing sources
    failed: tuple[str, ...] = ()  # the members that a partial gather goes without

    @cached_property
    def sources(self) -> tuple[str, ...]:
        """What a target must have to be a member."""
        return tuple(sorted({*self.own_sources, *(each.name for each in self.selection.where)}))

    def admits(self, document: Document) -> bool:
        """Whether the target is a member: it has the sources, and they meet `where`."""
        absent = [name for name in self.sources if name not in document.record_names]
        if absent and len(absent) == len(self.sources):
            return False
        try:
            where = [each for each in self.selection.where if each.name not in absent]
            if unmet_condition(where, {c.name: document.require_work(c.name) for c in where}):
                return False
            doubt = absent and f"lacks {listing(absent)}"
        except BadReference as error:
            self.has_unclear_cells = True
            doubt = f"has a {error.source.name} that {error.fault}"
        if doubt:
            self.unclear[document.target] = self.lacking[document.target] = doubt
        return not doubt

    def counts(self, member: str, reader: str) -> bool:
        """Only `where` can make a target a member of its own gather."""
        return member != reader or bool(self.selection.where)

    def refuse_unclear(self, reader: str) -> None:
        """Fails if a target has only some of the sources, as after a typo in an id."""
        doubts = [f"{quoted(t)} {why}" for t, why in self.unclear.items() if self.counts(t, reader)]
        if doubts:
            cause = "only a part of its sources"
            cure = "Check how their ids are spelt, add what they lack"
            if self.has_unclear_cells:
                cause, cure = "no clear group", "Give each one value for that key, in all its rows"
            raise NotReady(
                f"{quoted(self.selection.work)} cannot be gathered, since some targets have "
                f"{cause}: {listing(doubts)}.",
                f"{cure}, or take one out with `lw rm TARGET`.",
            )

    def out_of_date(self, reader: str) -> list[str]:
        return [target for target in (*self.lacking, *self.stale) if self.counts(target, reader)]

    def is_current_for(self, reader: str) -> bool:
        return not any(
            self.counts(t, reader) for group in (self.lacking, self.stale) for t in group
        )

    def has_members_for(self, reader: str) -> bool:
        """Apart from those that are skipped."""
        return any(self.counts(t, reader) for group in (self.marks, self.lacking) for t in group)

    def without(self, failed: Container[str], reader: str) -> "Survey":
        """As a partial gather sees it, once all members have been made or have failed."""
        absent = set(self.out_of_date(reader))
        if not (absent and all(member in failed for member in absent)):
            return self
        marks = {target: ids for target, ids in self.marks.items() if target not in absent}
        rest = replace(self, marks=marks, lacking={}, stale=[], failed=tuple(sorted(absent)))
        return rest if rest.has_members_for(reader) else self

    def as_input_of(self, reader: str, *, has_recipe: bool) -> Input:
        """What the target `reader` records of this gather."""
        if reader in self.marks and not self.counts(reader, reader):
            others = {target: marks for target, marks in self.marks.items() if target != reader}
            return self._inputs_from(others)[has_recipe]
        return self._inputs[has_recipe]

    @cached_property
    def _inputs(self) -> list[Input]:
        return self._inputs_from(self.marks)

    def _inputs_from(self, members: Mapping[str, MemberIds]) -> list[Input]:
        work, pattern, where = self.selection
        hashes = (
            joint_hash([*(f"{t}\0{marks[kind]}" for t, marks in members.items()), *self.failed])
            for kind in range(len(MemberIds._fields))
        )
        read = Input(pattern, work, None, members=len(members), where=where, failed=self.failed)
        return [replace(read, attempt=each, sources=self.own_sources) for each in hashes]


def no_members(selection: Selection, reader: str) -> NotReady:
    if selection.where:
        return NotReady(
            f"there is nothing to gather on target {quoted(reader)}: no target is in {selection}.",
            f"Check its `where` or, if the group is gone, run `{join(['lw', 'rm', reader])}`.",
        )
    return NotReady(
        f"there is nothing to gather on target {quoted(reader)}: no other target matches "
        f"{quoted(selection.pattern)} and has the work {quoted(selection.work)} or its sources.",
        "Add sources with `lw import` or `lw put`, or first submit that work where it belongs.",
    )


class GroupedBy(NamedTuple):
    """What the gathers of all groups have in common."""

    sources: tuple[str, ...]
    keys: tuple[tuple[str, str], ...]  # each with the name of its source

    @classmethod
    def of(cls, survey: Survey) -> "GroupedBy":
        return cls(survey.sources, tuple((each.name, each.key) for each in survey.selection.where))


class Groups:
    """The targets by their values of some keys, so that one scan serves every group."""

    def __init__(self, by: GroupedBy, ledger: Ledger) -> None:
        self._with_value: list[dict[str, set[str]]] = [defaultdict(set) for _ in by.keys]
        self._without: list[set[str]] = [set() for _ in by.keys]
        for fields in ledger.matching("*", View("work", by.sources[0], by.sources[1:])):
            for number, (name, key) in enumerate(by.keys):
                try:
                    document = Document(fields["id"], fields)
                    if any(source in document.record_names for source in by.sources):
                        for cell in cells_of(document.require_work(name), key):
                            self._with_value[number][cell].add(document.target)
                except BadData:  # it could be in any group, so each one's survey must meet it
                    self._without[number].add(fields["id"])

    def candidates(self, selection: Selection) -> list[str]:
        """All members, in order of id. `Survey.admits` has the last word on each."""
        parts = [self._meeting(number, each) for number, each in enumerate(selection.where)]
        fewest, matches = (
            min(parts, key=lambda sets: sum(map(len, sets))),
            wildcard(selection.pattern),
        )
        return sorted(
            target
            for target in set().union(*fewest)
            if matches.match(target) and all(any(target in s for s in sets) for sets in parts)
        )

    def _meeting(self, number: int, condition: Condition) -> Sequence[set[str]]:
        with_value = self._with_value[number]
        cells = [pattern.replace(PLAIN_STAR, "*") for pattern in condition.patterns]
        if any("*" in pattern for pattern in condition.patterns):
            cells = list(filter(condition.holds_for, with_value))
        return [self._without[number], *(with_value[cell] for cell in cells if cell in with_value)]
