"""Says what is left to do for a goal, from the documents and the board. It changes neither."""

from collections.abc import Generator
from dataclasses import replace
from datetime import datetime
from difflib import get_close_matches
from itertools import chain
from shlex import quote

from linkwork.artifacts.catalog import Unmatched
from linkwork.core.errors import BadData, NotReady
from linkwork.core.log import logger
from linkwork.core.names import Key
from linkwork.core.text import quoted
from linkwork.ledger.attempt_entries import unfinished_force
from linkwork.ledger.document_size import check_run_fits
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import Shard
from linkwork.model.definition import Definition
from linkwork.model.document import Document
from linkwork.model.draft import Draft
from linkwork.model.wiring import Dependency, Gather
from linkwork.model.work import Work
from linkwork.pipeline.board import CANCELLED, ObservedRun, RunBoard
from linkwork.pipeline.goal import Goal, Need
from linkwork.pipeline.graph import Pipeline
from linkwork.pipeline.reuse import reusable_shards, reuse_note
from linkwork.pipeline.runner import Run, RunStatus
from linkwork.resolve.currency import Currency
from linkwork.resolve.dependencies import lacking_items, spelling_advice, unmet_reason
from linkwork.resolve.gathers import Survey, no_members
from linkwork.resolve.spec import KEY_LENGTH
from linkwork.resolve.splits import count_shards
from linkwork.resolve.walk import MemoizedWalk, Visit


class Planner:
    """Good for one plan. The board must stand still meanwhile.

    Every document is then read after the board's last event, so a run that the board shows as
    complete has its result in the document.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        goal: Goal,
        ledger: Ledger,
        board: RunBoard,
        *,
        uses_images: bool,
    ) -> None:
        self._pipeline, self._goal, self._board = pipeline, goal, board
        self._uses_images = uses_images
        self._ledger, self._expectations = ledger, pipeline.expectations(uses_images=uses_images)
        self._currency = Currency(
            ledger,
            self._expectations,
            rerun_reason=self._rerun_reason,
            worked_out=goal.request.worked_out,
        )
        self._log = logger()
        self._needs: dict[Key, Need] = {}

    def plan(self) -> list[Need]:
        """The works that are not current, each after those that it needs."""
        work = MemoizedWalk(self._require).of(*self._goal.key)
        if work and work.is_pinned and self._is_forced(work):
            raise NotReady(
                f"work {quoted(work.name)} on target {quoted(self._goal.target)} is pinned.",
                f"To run it, first do `lw pin {quote(self._goal.target)} {work.name} --off`.",
            )
        return list(self._needs.values())

    def _require(self, target: str, name: str) -> Visit[Work]:
        """The work if it is current. Otherwise it becomes a need."""
        work = self._currency.document(target).work(name)
        verdict = self._currency.why_out_of_date(target, name)
        reason = verdict.reason if verdict else None
        self._log.debug(f"{quoted(name)} on {quoted(target)}: {reason or 'it is current'}")
        if reason is None:
            return work
        if work and work.is_source:
            raise NotReady(
                f"work {quoted(name)} on target {quoted(target)} came from `lw put` or `lw "
                "import`, and no run replaces that.",
                f"To use it in the place of a run, pin it with `lw pin {quote(target)} {name}`. "
                f"Otherwise give the {self._pipeline.noun} another name or, if the source may go, "
                f"run `lw rm {quote(target)} {name}`.",
            )
        definition = self._pipeline.definitions[name]
        surveys = [self._survey(target, gather) for gather in definition.wiring.gathers]
        awaited = tuple(survey for survey in surveys if not survey.is_current_for(target))
        inputs = yield from self._inputs(target, definition, has_to_wait=bool(awaited))
        need = Need(target, name, reason, "waiting")
        if cancelled := self._goal.request.cancelled.get(need.key):
            need = replace(need, state="cancelled", status=cancelled.status, error=CANCELLED)
        elif active := self._active(target, name):
            need = replace(need, state="running", status=active[0])
            self._note_outdated_runs(target, definition)
        elif awaited or None in inputs:
            need = replace(need, gathers=awaited)
        else:
            works, recipe = list(filter(None, inputs)), definition.recipe
            identities = [read.as_input_of(recipe) for read in works]
            identities += [each.as_input_of(target, has_recipe=bool(recipe)) for each in surveys]
            run = Run(
                target,
                definition,
                identities,
                work,
                not self._uses_images,
                forced_at=self._forced_at(target, name),
                sources={each.work: each.sources for each in surveys if each.sources},
            )
            need = self._due(need, run, works)
        self._needs[need.key] = need
        return None

    def _forced_at(self, target: str, name: str) -> datetime | None:
        """When the forced run that this run belongs to was asked for, if it belongs to one.

        An ordinary submit carries on an unfinished forced run, so it takes up no shard from before
        that.
        """
        request, document = self._goal.request, self._currency.document(target)
        is_asked_for = (target, name) == (self._goal.root or self._goal.key)
        own = request.not_before if is_asked_for else None
        if own and not request.resumes:
            return own
        return unfinished_force(document, name) or own

    def _due(self, need: Need, run: Run, inputs: list[Work]) -> Need:
        try:
            if run.definition.wiring.has_counted_shards:
                run = replace(run, counted_shards=self._count_shards(run, inputs))
            expected, unusable = self._expectations[need.work], self._goal.request.unusable
            reused = reusable_shards(run, expected, self._currency, self._ledger.place, unusable)
            run = replace(run, reused=reused)
            if run.shards and run.indexes:
                self._check_size(run, Shard(run.indexes[0], run.shards))
        except BadData as error:
            return replace(need, state="failed", error=str(error))
        due = replace(need, reason=need.reason + reuse_note(run), state="due", run=run)
        return self._unless_tried(due, run) if run.indexes else due

    def _check_size(self, run: Run, shard: Shard) -> None:
        work, version = run.definition.work, run.definition.version
        attempt = self._ledger.begin(run.target, work, version, shard, run.tag)
        draft = Draft(attempt, run.inputs, key="0" * KEY_LENGTH)
        check_run_fits(self._currency.document(run.target), draft, self._ledger.place)

    def _count_shards(self, run: Run, inputs: list[Work]) -> int:
        known, wiring = self._goal.request.shard_counts, run.definition.wiring
        if run.key not in known:
            work = next(each for each in inputs if each.name == wiring.split)
            items = next(each.items for each in wiring.dependencies if each.work == wiring.split)
            try:
                known[run.key] = count_shards(work, items, self._ledger.stores)
            except Unmatched as error:
                reader, is_file = run.definition.work, self._pipeline.is_file
                raise lacking_items(error, reader, work.name, is_from_file=is_file) from None
        return known[run.key]

    def _survey(self, target: str, gather: Gather) -> Survey:
        survey = self._currency.survey(gather.work, gather.pattern)
        survey.refuse_partial(target)
        if gather.work not in self._pipeline.definitions:
            for member in survey.out_of_date(target):
                self._source(member, Dependency(gather.work))  # says what is wrong with it
                raise NotReady(
                    f"{gather.work} on target {quoted(member)} is changing.", "Try again."
                )
        if all(member == target for member in chain(survey.marks, survey.lacking)):
            raise no_members(gather, target)
        return survey

    def _inputs(
        self, target: str, definition: Definition, *, has_to_wait: bool
    ) -> Generator[Key, Work | None, list[Work | None]]:
        """The result of each dependency, or None for one that is not current.

        An input that `lw rm` has taken is made again only when the others show that the work must
        run.
        """
        verdict = self._currency.verdict_on(target, definition.work)
        dependencies = definition.wiring.dependencies
        may_stay = verdict is not None and verdict.kind == "upstream"
        spared = [each for each in dependencies if may_stay and self._is_spared(target, each)]
        inputs: list[Work | None] = []
        for needed in (*(each for each in dependencies if each not in spared), *spared):
            home = needed.target or target
            if needed in spared and (has_to_wait or None in inputs):
                break
            if needed.work in self._pipeline.definitions:
                inputs.append((yield home, needed.work))
            else:
                inputs.append(self._source(home, needed))
        return inputs

    def _is_spared(self, target: str, needed: Dependency) -> bool:
        """Whether the dependency has been removed, but would be current if it were still there."""
        key = needed.target or target, needed.work
        return bool(self._currency.why_out_of_date(*key)) and not self._currency.verdict_on(*key)

    def _source(self, target: str, needed: Dependency) -> Work | None:
        """The result of a dependency that the pipeline does not define. It must be there."""
        document = self._currency.document(target)
        work = document.work(needed.work)
        if lack := unmet_reason(needed, work):
            noun = self._pipeline.noun
            known = {*document.record_names, *self._pipeline.definitions}
            is_member = self._goal.root and target == self._goal.target
            way_out = f" `lw rm {quote(target)}` takes it out of the gather." if is_member else ""
            raise NotReady(
                f"work {quoted(needed.work)} on target {quoted(target)} "
                f"{lack}{spelling_advice(needed, known)}, and no {noun} makes it.",
                "Add it with `lw put`, or give it a "
                f"{noun}.{_hint(needed.work, document, known)}{way_out}",
            )
        if verdict := self._currency.why_out_of_date(target, needed.work):
            noun = self._pipeline.noun
            raise NotReady(
                f"work {quoted(needed.work)} on target {quoted(target)} is stale: "
                f"{verdict.reason}. No {noun} here makes it.",
                f"Submit it from the pipeline that has it, name its successor in its place, or "
                f"keep it as it is with `lw pin {quote(target)} {needed.work}`.",
            )
        return work

    def _active(self, target: str, name: str) -> list[RunStatus]:
        return [seen.status for seen in self._board.of(target, name) if seen.status.is_active]

    def _note_outdated_runs(self, target: str, definition: Definition) -> None:
        """Only those from before the request, or two submits would replace each other's in turn."""
        request = self._goal.request
        for seen in self._board.of(target, definition.work) if request.is_retry else ():
            if seen.appeared <= request.began and seen.status.setup not in ("", definition.setup):
                request.outdated_runs.add(seen.status.uid)

    def _rerun_reason(self, work: Work) -> str | None:
        if self._is_forced(work):
            return "it is forced"
        began, active = work.oldest.started, self._active(work.newest.target, work.name)
        if any(run.replaces_since and began <= run.replaces_since for run in active):
            return "it is being replaced"
        return None

    def _is_forced(self, work: Work) -> bool:
        request = self._goal.request
        asked_for = self._goal.root or self._goal.key
        if not request.not_before or (work.newest.target, work.name) != asked_for:
            return False
        # A run can consist of shards that were all staged before the request.
        made_now = [seen.status.id for seen in request.endings.values()]
        return (
            work.newest.started < request.not_before
            and work.newest.record.get("run") not in made_now
        )

    def _unless_tried(self, due: Need, run: Run) -> Need:
        """The need as it is or, if the same run has already ended in vain, as failed."""
        tried = self._goal.request.endings.get(run.key) or self._earlier_failure(run)
        if tried is None:
            return due
        if tried.status.state == "failed":
            error = self._board.error_of(tried)
        else:
            error = _why_still_stale(
                run.definition, run.replaces, due.reason, self._pipeline.is_file
            )
        return replace(due, state="failed", status=tried.status, error=error, run=None)

    def _earlier_failure(self, run: Run) -> ObservedRun | None:
        request = self._goal.request
        for seen in self._board.of(run.target, run.definition.work):
            may_retry = request.is_retry and seen.ended <= request.began
            if seen.status.key == run.key and seen.status.state == "failed" and not may_retry:
                return seen
        return None


def _hint(source: str, document: Document, known: set[str]) -> str:
    if near := get_close_matches(source, known - {source}, 1, 0.75):
        return f" Did you mean {quoted(near[0])}?"
    if document.exists:
        return ""
    return " For a pattern, use --match." if "*" in document.target else " No such target exists."


def _why_still_stale(
    definition: Definition, result: Work | None, reason: str, is_file: bool
) -> str:
    """Why a run that succeeded has left its work out of date."""
    if result is None:
        return (
            "its run completed, but there is no result. Check that nobody removed it, "
            "and that the pods use the same collection as this command."
        )
    listed = set(definition.wiring.needed_works)
    unlisted = [read.work for read in result.newest.inputs if read.work not in listed]
    if unlisted and not is_file:
        cure = f"It reads {quoted(unlisted[0])}: list that in its linkwork/depends."
    else:
        cure = "Check that nothing else writes this work, and that the pods' Linkwork is not older."
    return f"it has run, and is still out of date: {reason}. {cure}"
