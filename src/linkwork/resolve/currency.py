"""The one rule for whether a work is current: its inputs are, and it has the keys of its spec.

The cheap test comes first. If the recipe and the inputs are as recorded, so are the keys. Only
if they are not are manifests read, to see whether the difference reaches the program.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from linkwork.core.errors import BadData, NotReady
from linkwork.core.names import Key, short_hash
from linkwork.core.text import counted, printable
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import RunTag, StepSettings
from linkwork.model.definition import Expectation
from linkwork.model.document import Document, Provenance, joint_key
from linkwork.model.draft import CurrentByKeys
from linkwork.model.record import Input, Result, may_be_source
from linkwork.model.wiring import Dependency, Wiring
from linkwork.model.work import Work
from linkwork.resolve.changed_files import what_changed
from linkwork.resolve.definition_changes import difference_from_definition, label_of
from linkwork.resolve.dependencies import unmet_reason
from linkwork.resolve.gathers import MemberIds, Survey
from linkwork.resolve.image_changes import (
    image_difference,
    what_was_not_checked,
    with_gaps_filled,
    with_image_of,
)
from linkwork.resolve.snapshots import Snapshots
from linkwork.resolve.spec import Resolver, program_key
from linkwork.resolve.verdict import Verdict
from linkwork.resolve.walk import MemoizedWalk, Visit

Surveys = dict[tuple[str, str], Survey]  # by work and pattern


_MISSING = Verdict("missing", "it has no result")


def _stale_input(summary: str, detail: str = "", *, goes_by_digest: bool) -> Verdict:
    """Only a reader that goes by digests can tell that an input came out the same."""
    return Verdict("upstream" if goes_by_digest else "inputs", summary, detail)


class Resolved(NamedTuple):
    """The keys of a work's shards, and the inputs from which they were worked out."""

    inputs: Sequence[Input]
    keys: Sequence[str]


@dataclass
class WorkedOut:
    """What is slow to find, and is shared by all the plans of one request."""

    surveys: Surveys = field(default_factory=dict)
    resolved: dict[str, Resolved | None] = field(default_factory=dict)
    unwritten: dict[Key, CurrentByKeys] = field(default_factory=dict)  # for a submit to write down
    linked: dict[Key, Result] = field(default_factory=dict)  # sources met, for a submit to check


class Currency:
    """Judges works. It reads each document and each gather once, so its verdicts agree.

    `expectations` are the pipeline's definitions; without them, the records alone decide.
    `rerun_reason` lets the scheduler reject a result that is otherwise current, as for `--force`.
    """

    def __init__(
        self,
        ledger: Ledger,
        expectations: Mapping[str, Expectation] | None = None,
        *,
        rerun_reason: Callable[[Work], str | None] = lambda _: None,
        worked_out: WorkedOut | None = None,
        is_scan: bool = False,
    ) -> None:
        self.documents = Snapshots(ledger, is_scan=is_scan)
        self.document = self.documents.of
        self._ledger, self._expectations, self._rerun_reason = ledger, expectations, rerun_reason
        self._worked_out = worked_out or WorkedOut()
        self._surveys = self._worked_out.surveys
        # As its dependants see it: a removed work can be current to them.
        self.verdict_on = MemoizedWalk(self._judge).of

    def survey(self, work: str, pattern: str, recorded: tuple[str, ...] = ()) -> Survey:
        """The members of a gather. `recorded` are the work's own sources, if it is undefined."""
        key, expected = (work, pattern), self._expected(work)
        if key not in self._surveys:
            sources = tuple(sorted(expected.sources)) if expected else recorded
            self._surveys[key] = Survey(work, pattern)  # ends a cycle among records
            try:
                self._surveys[key] = self._survey(work, pattern, sources)
            except BaseException:
                del self._surveys[key]
                raise
        return self._surveys[key]

    def _survey(self, name: str, pattern: str, sources: tuple[str, ...]) -> Survey:
        survey, expected = Survey(name, pattern, sources), self._expected(name)
        scan = Currency(
            self._ledger,
            self._expectations,
            rerun_reason=self._rerun_reason,
            worked_out=self._worked_out,
            is_scan=True,
        )
        for fields in self._ledger.matching(pattern):
            target = fields["id"]
            try:
                document = Document(target, fields)
                if not survey.admits(document):
                    continue
                scan.documents.add(document)
                work = document.work(name)
                if work and not work.incomplete_reason:
                    survey.marks[target] = MemberIds.of(work)
                    is_judged = expected or work.inputs or work.newest.has_links
                    if is_judged and scan.verdict_on(target, name):
                        survey.stale.append(target)
                elif work or (expected and sources):
                    survey.lacking[target] = str(unmet_reason(Dependency(name), work))
            except BadData:
                survey.lacking[target] = "is damaged"
        return survey

    def why_out_of_date(self, target: str, name: str) -> Verdict | None:
        """None if the work is current."""
        work = self.document(target).work(name)
        if work is None:
            return _MISSING
        if work.incomplete_reason and self._expected(name):
            return Verdict("incomplete", f"it {work.incomplete_reason}")
        return self.verdict_on(target, name)

    def _expected(self, name: str) -> Expectation | None:
        return self._expectations.get(name) if self._expectations else None

    def _made(self, target: str, name: str) -> tuple[Work | None, Provenance | None]:
        """The work and how it was made or, while it is removed, only the latter."""
        document = self.document(target)
        work = document.work(name)
        if (work is None or work.incomplete_reason) and (tombstone := document.tombstone_of(name)):
            return None, tombstone
        return work, Provenance.of(work) if work else None

    def _judge(self, target: str, name: str) -> Visit[Verdict]:
        (work, made), expected = self._made(target, name), self._expected(name)
        if made is None:
            return _MISSING
        if work and work.is_pinned:
            return None
        if work and work.newest.has_links:
            slim = replace(work.newest, record={"sheet": work.sheet}, artifacts=())
            self._worked_out.linked[target, name] = slim
        inputs: Sequence[Input] = made.inputs
        if verdict := self._by_records(made, work, target):
            if not (expected and self._may_have_its_keys(work, made, expected)):
                return verdict
            if (resolved := self.resolve(target, expected)) is None:
                return verdict
            if not _has_keys(work, made, resolved.keys, expected.wiring):
                return self._by_name(verdict, made, expected)
            inputs = resolved.inputs
            if work:
                note = CurrentByKeys(work.identity, with_image_of(made, expected), *resolved)
                self._worked_out.unwritten[target, name] = note
        elif expected and work and expected.needs_image:
            self._fill_gaps(work, made, expected)
        if expected and work and (reason := self._rerun_reason(work)):
            return Verdict("requested", reason)
        return (yield from self._stale_among(target, inputs, has_recipe=bool(made.recipe)))

    def _fill_gaps(self, work: Work, made: Provenance, expected: Expectation) -> None:
        """A part that a record lacks equals any. Once it is written down, a later change shows."""
        if not expected.recipe or (recipe := with_gaps_filled(made, expected)) == made.recipe:
            return
        newest = work.newest
        if work.is_accepted or not newest.stored or may_be_source(newest.record):
            return
        inputs = made.inputs if made.recipe else [self._by_digest(r, work) for r in made.inputs]
        note = CurrentByKeys(work.identity, recipe, inputs, [each.key for each in work.results])
        self._worked_out.unwritten[newest.target, work.name] = note

    def _by_digest(self, read: Input, reader: Work) -> Input:
        """An input that has not changed, as a work with a recipe records it."""
        if read.members:
            return self._survey_of(read).as_input_of(reader.newest.target, has_recipe=True)
        _, present = self._made(read.target, read.work)
        return present.identity if present else read

    def caveat_on(self, work: Work) -> str | None:
        """What could not be compared, of a work that is current."""
        expected = None if work.is_pinned else self._expected(work.name)
        return what_was_not_checked(Provenance.of(work), expected) if expected else None

    def _stale_among(
        self, target: str, inputs: Sequence[Input], *, has_recipe: bool
    ) -> Visit[Verdict]:
        """A work that this pipeline does not define is judged too, by its records."""
        for read in (read for read in inputs if not read.members):
            present, provenance = self._made(read.target, read.work)
            if provenance and (theirs := (yield read.target, read.work)):
                # A removed work has no row of its own in which to say why.
                detail = "" if present else f"removed, and {theirs.summary}"
                summary = f"{label_of(read, target)} is stale"
                return _stale_input(summary, detail, goes_by_digest=read.digest is not None)
        for read in (read for read in inputs if read.members):
            for member in self._survey_of(read).stale:
                if member != target:
                    summary = printable(f"{read.work}@{member} is stale")
                    return _stale_input(summary, goes_by_digest=has_recipe)
        return None

    def _by_records(self, made: Provenance, work: Work | None, target: str) -> Verdict | None:
        """The cheap test."""
        expected = self._expected(made.identity.work)
        if expected and (reason := difference_from_definition(made, work, expected)):
            return Verdict("definition", reason)
        for read in (read for read in made.inputs if not read.members):
            if reason := self._difference(read, work, target):
                return Verdict("inputs", reason)
        for read in (read for read in made.inputs if read.members):
            if verdict := self._other_members(read, target, has_recipe=bool(made.recipe)):
                return verdict
        return None

    def _may_have_its_keys(
        self, work: Work | None, made: Provenance, expected: Expectation
    ) -> bool:
        """False where that is plain without reading a manifest."""
        if not (expected.recipe and made.recipe):
            return False
        if image_difference(made.recipe, made.is_outside_image, expected):
            return False
        start, wiring = program_key(self.step_of(made.identity.target, expected)), expected.wiring
        if work is None:
            return bool(made.key and made.key.startswith(start))
        if work.incomplete_reason or not (
            wiring.has_counted_shards or work.shard_count == wiring.shards
        ):
            return False
        return all(any(key.startswith(start) for key in result.keys) for result in work.results)

    def step_of(self, target: str, expected: Expectation) -> StepSettings:
        gathered = (self._expected(gather.work) for gather in expected.wiring.gathers)
        sources = {each.definition.work: sorted(each.sources) for each in gathered if each}
        return expected.definition.step_on(target, RunTag("", expected.recipe, sources=sources))

    def present_inputs(self, target: str, expected: Expectation) -> list[Input] | None:
        """What the work would read now. None if something is missing, or a member is stale."""
        inputs = []
        for needed in expected.wiring.dependencies:
            work = self.document(needed.target or target).work(needed.work)
            if work is None or unmet_reason(needed, work):
                return None
            inputs.append(work.as_input_of(expected.recipe))
        for gather in expected.wiring.gathers:
            if not (survey := self.survey(gather.work, gather.pattern)).is_current_for(target):
                return None
            inputs.append(survey.as_input_of(target, has_recipe=bool(expected.recipe)))
        return inputs

    def resolve(self, target: str, expected: Expectation) -> Resolved | None:
        """None if a step could not be prepared now. It would then say why itself."""
        try:
            inputs = self.present_inputs(target, expected)
        except BadData:
            return None
        if inputs is None:
            return None
        step, known = self.step_of(target, expected), self._worked_out.resolved
        asked = short_hash(target, step.work, expected.recipe, [read.mark for read in inputs])
        if asked not in known:
            known[asked] = self._resolve(step)
        resolved = known[asked]
        if resolved and [r.mark for r in resolved.inputs] != [read.mark for read in inputs]:
            del known[asked]  # a member was replaced between the two scans
            return None
        return resolved and Resolved(inputs, resolved.keys)

    def _resolve(self, step: StepSettings) -> Resolved | None:
        return resolve_keys(step, self.document, self._ledger)

    def _by_name(self, verdict: Verdict, made: Provenance, expected: Expectation) -> Verdict:
        """The same verdict, with the files that have changed if they can be told."""
        target, wanted = made.identity.target, {d.work: d for d in expected.wiring.dependencies}
        if verdict.kind != "inputs":
            return verdict
        for read in (read for read in made.inputs if not read.members and read.work in wanted):
            document, label = self.document(read.target), label_of(read, target)
            with suppress(BadData):
                if not read.is_met_by(document.require_work(read.work).identity):
                    stores = self._ledger.stores
                    if reason := what_changed(read, wanted[read.work], document, label, stores):
                        return Verdict("inputs", reason)
        gathers = (
            self._other_members(r, target, has_recipe=True) for r in made.inputs if r.members
        )
        return next(filter(None, gathers), verdict)

    def _survey_of(self, read: Input) -> Survey:
        return self.survey(read.work, read.target, () if self._expectations else read.sources)

    def _other_members(self, read: Input, target: str, *, has_recipe: bool) -> Verdict | None:
        survey = self._survey_of(read)
        for member, lack in survey.lacking.items():
            if member != target:
                summary = printable(f"{read.work}@{member} {lack}")
                return _stale_input(summary, goes_by_digest=has_recipe)
        present = survey.as_input_of(target, has_recipe=has_recipe)
        label = printable(f"{read.work}@{read.target}")
        if present.members != read.members:
            members = counted(present.members or 0, "member")
            return Verdict("inputs", f"{label} has {members}, not {read.members:,}")
        return None if present == read else Verdict("inputs", f"a member of {label} was replaced")

    def _difference(self, read: Input, reader: Work | None, target: str) -> str | None:
        label = label_of(read, target)
        try:
            _, present = self._made(read.target, read.work)
        except BadData:
            return f"{label} is damaged"
        if present:
            return None if read.is_met_by(present.identity) else f"{label} was replaced"
        if reader and self._has_changed_upstream(read.target, read.work, reader.oldest.started):
            return f"what {label} was made from has changed"
        return None

    def _has_changed_upstream(self, target: str, removed: str, since: datetime) -> bool:
        """For an input that is gone without a tombstone: whether what it was made from is newer."""
        expected = self._expected(removed)
        for needed in expected.wiring.dependencies if expected else ():
            home = needed.target or target
            work = self.document(home).work(needed.work)
            if work is None:
                if self._has_changed_upstream(home, needed.work, since):
                    return True
            elif (work.updated and work.updated > since) or self.why_out_of_date(home, needed.work):
                return True
        return False


def resolve_keys(
    step: StepSettings, read: Callable[[str], Document], ledger: Ledger
) -> Resolved | None:
    with suppress(BadData, NotReady):
        resolver = Resolver(step, read, ledger)
        return Resolved(resolver.inputs, resolver.keys())
    return None


def _has_keys(work: Work | None, made: Provenance, keys: Sequence[str], wiring: Wiring) -> bool:
    is_sharded = bool(wiring.has_counted_shards or wiring.shards)
    if work is None:
        return made.key == joint_key(keys, is_sharded=is_sharded)
    if bool(work.shard_count) != is_sharded:
        return False
    pairs = zip(work.results, keys, strict=False)
    return len(work.results) == len(keys) and all(key in result.keys for result, key in pairs)
