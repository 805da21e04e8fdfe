"""Finds the members of a gather: the targets whose result of one work it reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TextIO

from linkwork.core.errors import NotReady
from linkwork.core.names import joint_hash
from linkwork.core.text import listing, printable, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import StepSettings
from linkwork.model.document import Document
from linkwork.model.record import Input, Result
from linkwork.model.wiring import Gather
from linkwork.model.work import Work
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


@dataclass(frozen=True)
class Gathered:
    gather: Gather
    survey: Survey
    members: Sequence[Sequence[Result]]  # only as much of each as a download needs

    def as_input_of(self, reader: str, *, has_recipe: bool) -> Input:
        return self.survey.as_input_of(reader, has_recipe=has_recipe)


def gather_records(step: StepSettings, folder: Path, ledger: Ledger) -> list[Gathered]:
    """Finds the members, and writes `<work>.jsonl` into the folder."""
    gathered, gathers = [], step.wiring.gathers
    for work in dict.fromkeys(gather.work for gather in gathers):
        folder.mkdir(exist_ok=True)
        with (folder / f"{work}.jsonl").open("w", encoding="utf-8") as index:
            listed: set[str] = set()  # two patterns may share a member
            own = (gather for gather in gathers if gather.work == work)
            gathered += [_gather(gather, step, index, listed, ledger) for gather in own]
    return gathered


def _gather(
    gather: Gather, step: StepSettings, index: TextIO, listed: set[str], ledger: Ledger
) -> Gathered:
    reader, sources = step.target, tuple(step.run.sources.get(gather.work, ()) if step.run else ())
    survey, members, incomplete = Survey(gather.work, gather.pattern, sources), [], []
    for fields in ledger.matching(gather.pattern, View("work", gather.work, sources)):
        if (target := fields["id"]) == reader:
            continue
        document = Document(target, fields)
        if not (survey.admits(document) and (work := document.work(gather.work))):
            continue
        if work.incomplete_reason:
            incomplete.append(target)
            continue
        survey.marks[target] = MemberIds.of(work)
        if target not in listed:
            listed.add(target)
            index.writelines(_lines_of(work))
        if gather.items:
            members.append([_slim(result) for result in work.results])
    survey.refuse_partial(reader)
    if incomplete:
        raise NotReady(
            f"{printable(str(gather))} cannot be gathered yet: it is incomplete on "
            f"{listing(incomplete)}.",
            "Run it there first.",
        )
    if not survey.marks:
        raise no_members(gather, reader)
    return Gathered(gather, survey, members)


def _lines_of(work: Work) -> Iterator[str]:
    for result in work.results:
        line = {
            "target": result.target,
            "shard": result.shard.index if result.shard else None,
            "matrix": result.matrix,
            "metadata": plain(result.metadata),
        }
        yield json.dumps(line, ensure_ascii=False) + "\n"


def _slim(result: Result) -> Result:
    return replace(result, record={"artifacts": None}, inputs=(), recipe=None)
