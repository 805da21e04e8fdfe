"""Finds the members of a gather: the targets whose result of one work it reads."""

import heapq
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

from linkwork.artifacts.catalog import Delivery, Unmatched, select
from linkwork.artifacts.loading import load_results, with_what_exists
from linkwork.core.errors import BadData, NotReady
from linkwork.core.names import joint_hash, key_segment
from linkwork.core.text import listing, printable, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import StepSettings
from linkwork.model.document import Document
from linkwork.model.record import Input, Result
from linkwork.model.wiring import Gather
from linkwork.model.work import Work
from linkwork.stores.connect import Stores
from linkwork.stores.encoding import plain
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

    work: str
    pattern: str
    sources: tuple[str, ...] = ()  # the work's own
    marks: dict[str, MemberIds] = field(default_factory=dict)  # of complete results, in order of id
    lacking: dict[str, str] = field(default_factory=dict)  # why a member has no complete result
    stale: list[str] = field(default_factory=list)
    partial: dict[str, str] = field(default_factory=dict)  # which of the sources a target lacks

    def admits(self, document: Document) -> bool:
        """Whether the target is a member. For that, it must have the work's own sources."""
        absent = [name for name in self.sources if name not in document.record_names]
        if 0 < len(absent) < len(self.sources):
            self.partial[document.target] = self.lacking[document.target] = (
                f"lacks {listing(absent)}"
            )
        return not absent

    def refuse_partial(self, reader: str) -> None:
        """Fails if a target has only some of the sources, as after a typo in an id."""
        partial = [f"{quoted(t)} {lack}" for t, lack in self.partial.items() if t != reader]
        if partial:
            raise NotReady(
                f"{quoted(self.work)} cannot be gathered, since some targets have only a part of "
                f"its sources: {listing(partial)}.",
                "Check how their ids are spelt, add what they lack, or take one out with `lw rm "
                "TARGET`.",
            )

    def out_of_date(self, reader: str) -> list[str]:
        return [target for target in (*self.lacking, *self.stale) if target != reader]

    def is_current_for(self, reader: str) -> bool:
        return all(target == reader for group in (self.lacking, self.stale) for target in group)

    def as_input_of(self, reader: str, *, has_recipe: bool) -> Input:
        """What the target `reader` records of this gather. It is never one of its own members."""
        if reader in self.marks:
            others = {target: marks for target, marks in self.marks.items() if target != reader}
            return self._inputs_from(others)[has_recipe]
        return self._inputs[has_recipe]

    @cached_property
    def _inputs(self) -> list[Input]:
        return self._inputs_from(self.marks)

    def _inputs_from(self, members: Mapping[str, MemberIds]) -> list[Input]:
        hashes = (
            joint_hash(f"{target}\0{marks[kind]}" for target, marks in members.items())
            for kind in range(len(MemberIds._fields))
        )
        return [
            Input(self.pattern, self.work, each, members=len(members), sources=self.sources)
            for each in hashes
        ]


def no_members(gather: Gather, reader: str) -> NotReady:
    return NotReady(
        f"there is nothing to gather on target {quoted(reader)}: no other target matches "
        f"{quoted(gather.pattern)} and has the work {quoted(gather.work)} or its sources.",
        "Add sources with `lw import` or `lw put`, or first submit that work where it belongs.",
    )


@dataclass
class Gathered:
    """One gather, as a step has found it."""

    gather: Gather
    survey: Survey
    members: list[list[Result]] = field(default_factory=list)  # only what a download needs
    incomplete: list[str] = field(default_factory=list)


def gather_records(
    step: StepSettings, ledger: Ledger, write: Callable[[str, str], object]
) -> list[Gathered]:
    """Finds the members. `write` gets each gathered work with each line of its `<work>.jsonl`."""
    gathered = []
    for gather in step.wiring.gathers:
        sources = tuple(step.run.sources.get(gather.work, ()) if step.run else ())
        gathered.append(Gathered(gather, Survey(gather.work, gather.pattern, sources)))
    for name in sorted({gather.work for gather in step.wiring.gathers}):
        scans = [
            _members(each, step.target, ledger) for each in gathered if each.gather.work == name
        ]
        # In order of id, and once each, however many patterns share a member.
        for _, same in groupby(heapq.merge(*scans, key=_target_of), _target_of):
            for line in _lines_of(next(same)):
                write(name, line)
    for each in gathered:
        each.survey.refuse_partial(step.target)
        if each.incomplete:
            raise NotReady(
                f"{printable(str(each.gather))} cannot be gathered yet: it is incomplete on "
                f"{listing(each.incomplete)}.",
                "Run it there first.",
            )
        if not each.survey.marks:
            raise no_members(each.gather, step.target)
    return gathered


def _target_of(work: Work) -> str:
    return work.newest.target


def _members(gathered: Gathered, reader: str, ledger: Ledger) -> Iterator[Work]:
    gather, survey = gathered.gather, gathered.survey
    for fields in ledger.matching(gather.pattern, View("work", gather.work, survey.sources)):
        if (target := fields["id"]) == reader:
            continue
        document = Document(target, fields)
        if not (survey.admits(document) and (work := document.work(gather.work))):
            continue
        if work.incomplete_reason:
            gathered.incomplete.append(target)
            continue
        survey.marks[target] = MemberIds.of(work)
        if gather.items:
            gathered.members.append([_slim(result) for result in work.results])
        yield work


def _lines_of(work: Work) -> Iterator[str]:
    """With sorted keys, since no digest covers their order."""
    for result in work.results:
        line = {
            "target": result.target,
            "shard": result.shard.index if result.shard else None,
            "matrix": dict(sorted(result.matrix.items())),
            "metadata": json.loads(json.dumps(plain(result.metadata), sort_keys=True)),
        }
        yield json.dumps(line, ensure_ascii=False) + "\n"


def _slim(result: Result) -> Result:
    return replace(result, record={"artifacts": None}, inputs=(), recipe=None)


def member_deliveries(
    gather: Gather, members: Sequence[Sequence[Result]], stores: Stores
) -> Iterator[Delivery]:
    everything = [result for results in members for result in results]
    loaded = iter(load_results(everything, stores, gather.items))
    for results in members:
        target = results[0].target
        try:
            chosen = select(list(islice(loaded, len(results))), gather.items)
        except Unmatched as error:
            available = with_what_exists(error, results, gather.items, stores).available
            raise BadData(
                f"the gather needs {error.items} from {quoted(gather.work)} on target "
                f"{quoted(target)}, which published: {available}.",
                "End an item with ? if it may be absent.",
            ) from None
        yield from (Delivery(each, f"{gather.work}/{key_segment(target)}/") for each in chosen)
