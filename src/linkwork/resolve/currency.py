"""The one rule for whether a work is current."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from linkwork.core.errors import BadData
from linkwork.core.text import counted, printable
from linkwork.ledger.ledger import Ledger
from linkwork.model.definition import Expectation
from linkwork.model.document import Document, Provenance
from linkwork.model.record import Input
from linkwork.model.wiring import Dependency
from linkwork.model.work import Work
from linkwork.resolve.definition_changes import difference_from_definition, label_of
from linkwork.resolve.dependencies import unmet_reason
from linkwork.resolve.gathers import MemberIds, Survey
from linkwork.resolve.walk import MemoizedWalk, Visit

Surveys = dict[tuple[str, str], Survey]  # by work and pattern
_RECORDS_KEPT_IN_A_SCAN = 12_000  # more than the shards of one work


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


_MISSING = Verdict("missing", "it has no result")


def _stale_input(summary: str, detail: str = "", *, goes_by_digest: bool) -> Verdict:
    """Only a reader that goes by digests can tell that an input came out the same."""
    return Verdict("upstream" if goes_by_digest else "inputs", summary, detail)


class Snapshots:
    """Reads each document once. In a scan, it forgets those that were used longest ago."""

    def __init__(self, ledger: Ledger, *, is_scan: bool) -> None:
        self._ledger, self._is_scan = ledger, is_scan
        self._kept: OrderedDict[str, Document] = OrderedDict()
        self._weight = 0

    def of(self, target: str) -> Document:
        if target not in self._kept:
            self.add(self._ledger.read(target))
        self._kept.move_to_end(target)
        return self._kept[target]

    def add(self, document: Document) -> None:
        if self._kept.setdefault(document.target, document) is document:
            self._weight += _weight_of(document)
        while self._is_scan and self._weight > _RECORDS_KEPT_IN_A_SCAN and len(self._kept) > 2:
            self._weight -= _weight_of(self._kept.popitem(last=False)[1])


def _weight_of(document: Document) -> int:
    return 500 + len(document.records) + len(document.retired)  # metadata alone can be large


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
        surveys: Surveys | None = None,
        is_scan: bool = False,
    ) -> None:
        self.documents = Snapshots(ledger, is_scan=is_scan)
        self.document = self.documents.of
        self._ledger, self._expectations, self._rerun_reason = ledger, expectations, rerun_reason
        self._surveys = {} if surveys is None else surveys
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
            surveys=self._surveys,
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
                    if not self._is_source(name) and scan.verdict_on(target, name):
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

    def _is_source(self, name: str) -> bool:
        return self._expectations is not None and name not in self._expectations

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
        if expected and (reason := difference_from_definition(made, work, expected)):
            return Verdict("definition", reason)
        gathered = [read for read in made.inputs if read.members]
        single = [read for read in made.inputs if not read.members]
        for read in single:
            if reason := self._difference(read, work, target):
                return Verdict("inputs", reason)
        for read in gathered:
            if verdict := self._other_members(read, target, has_recipe=bool(made.recipe)):
                return verdict
        if expected and work and (reason := self._rerun_reason(work)):
            return Verdict("requested", reason)
        for read in single:
            present, provenance = self._made(read.target, read.work)
            is_judged = provenance and not self._is_source(read.work)
            if is_judged and (theirs := (yield read.target, read.work)):
                # A removed work has no row of its own in which to say why.
                detail = "" if present else f"removed, and {theirs.summary}"
                summary = f"{label_of(read, target)} is stale"
                return _stale_input(summary, detail, goes_by_digest=read.digest is not None)
        for read in gathered:
            for member in self._survey_of(read).stale:
                if member != target:
                    summary = printable(f"{read.work}@{member} is stale")
                    return _stale_input(summary, goes_by_digest=bool(made.recipe))
        return None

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
            elif (work.updated and work.updated > since) or (
                not self._is_source(needed.work) and self.why_out_of_date(home, needed.work)
            ):
                return True
        return False
