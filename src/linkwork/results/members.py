"""The members of a gather, and the one hash that stands for all of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from linkwork.core.errors import NotReady
from linkwork.core.model import Gather, Input
from linkwork.core.text import listing, quoted
from linkwork.results.document import Document
from linkwork.results.work import Work, joint_hash


class Marks(NamedTuple):
    """What tells a member's result from another, to a reader without and with a recipe."""

    by_attempt: str
    by_digest: str

    @classmethod
    def of(cls, work: Work) -> "Marks":
        identity = work.identity
        by_attempt = str(identity.attempt or identity.updated)
        return cls(by_attempt, identity.digest or by_attempt)


@dataclass
class Survey:
    """One look at all targets that match. It keeps little of each, so there can be very many."""

    work: str
    pattern: str
    sources: tuple[str, ...] = ()  # the work's own
    marks: dict[str, Marks] = field(default_factory=dict)  # of complete results, in order of id
    lacking: dict[str, str] = field(default_factory=dict)  # why a member has no complete result
    stale: list[str] = field(default_factory=list)
    partial: dict[str, str] = field(default_factory=dict)  # which of the sources a target lacks

    def admits(self, document: Document) -> bool:
        """A target without the work's own sources is no member, whatever results it still holds."""
        absent = [name for name in self.sources if name not in document.record_names]
        if 0 < len(absent) < len(self.sources):
            self.partial[document.target] = self.lacking[document.target] = (
                f"lacks {listing(absent)}"
            )
        return not absent

    def refuse_partial(self, reader: str) -> None:
        """Most often, two sheets spell one id differently."""
        partial = [f"{quoted(t)} {lack}" for t, lack in self.partial.items() if t != reader]
        if partial:
            raise NotReady(
                f"{quoted(self.work)} cannot be gathered, since some targets have only a part of "
                f"its sources: {listing(partial)}. Check how their ids are spelt, add what they "
                "lack, or take one out with `lw rm TARGET`."
            )

    def out_of_date(self, reader: str) -> list[str]:
        return [target for target in (*self.lacking, *self.stale) if target != reader]

    def is_current_for(self, reader: str) -> bool:
        return all(target == reader for group in (self.lacking, self.stale) for target in group)

    def as_input_of(self, reader: str, *, has_recipe: bool) -> Input:
        """A target is never its own member."""
        if reader in self.marks:
            others = {target: marks for target, marks in self.marks.items() if target != reader}
            return self._inputs_from(others)[has_recipe]
        return self._inputs[has_recipe]

    @cached_property
    def _inputs(self) -> list[Input]:
        return self._inputs_from(self.marks)

    def _inputs_from(self, members: Mapping[str, Marks]) -> list[Input]:
        hashes = (
            joint_hash(f"{target}\0{marks[kind]}" for target, marks in members.items())
            for kind in range(len(Marks._fields))
        )
        return [
            Input(self.pattern, self.work, each, members=len(members), sources=self.sources)
            for each in hashes
        ]


def no_members(gather: Gather, reader: str) -> NotReady:
    return NotReady(
        f"there is nothing to gather on target {quoted(reader)}: no other target matches "
        f"{quoted(gather.pattern)} and has the work {quoted(gather.work)} or its sources. "
        "Add sources with `lw import` or `lw put`, or first submit that work where it belongs."
    )
