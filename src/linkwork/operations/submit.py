"""Brings one work up to date on many targets."""

import threading
from collections.abc import Callable, Sequence

from linkwork.core.errors import BadConfig, BadUsage, NotFound
from linkwork.core.log import logger
from linkwork.core.text import counted, listing, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.document import lenient_document
from linkwork.operations.engine import EngineSettings, open_engine, tell_what_code_holds_back
from linkwork.operations.submit_report import SubmitReport
from linkwork.pipeline.goal import Need
from linkwork.pipeline.graph import Pipeline
from linkwork.pipeline.submission import Submission
from linkwork.status.states import Status
from linkwork.stores.connect import Stores
from linkwork.stores.ports import NAMES

_JOBS_AT_ONCE = 10
_RUNS_FOR_A_CORE = 10  # enough to fill it with works of `cpu: 0.1`


class Submit:
    """One `lw submit`: chooses the runner, plans every target, and then waits for the runs."""

    def __init__(
        self,
        work: str,
        settings: EngineSettings,
        stores: Stores,
        on_change: Callable[[Status], None],
        *,
        max_jobs: int | None,
        force: bool,
        resume: bool = False,
        is_dry_run: bool = False,
    ) -> None:
        if resume and not force:
            raise BadUsage("--resume goes with --force.", "Any other submit carries on by itself.")
        self._resume = resume
        self._work, self._force, self._ledger = work, force, Ledger(stores)
        self.engine = engine = open_engine(settings, stores, work, pulls=not is_dry_run)
        self._pipeline = pipeline = engine.load()
        pipeline.needed_for(work)
        limit = max_jobs or (engine.cores * _RUNS_FOR_A_CORE if engine.cores else _JOBS_AT_ONCE)
        self.report = SubmitReport(work, on_change, keeps_logs=pipeline.is_file, is_forced=force)
        self.submission = Submission(pipeline, self._ledger, engine.runner, limit, self.report)
        self._needs: list[Need] = []
        self._target_count = 0

    def plan(self, targets: Sequence[str], pattern: str | None = None) -> list[Need]:
        """Every target is planned before anything starts, so a missing source stops them all."""
        work = self._work
        if pattern is not None:
            targets = [*targets, *matching_targets(self._pipeline, work, pattern, self._ledger)]
        self._needs = self.submission.plan(work, targets, force=self._force, resume=self._resume)
        self._target_count = len(set(targets))
        if not self._needs:
            everywhere = counted(self._target_count, "target")
            logger().info(f"nothing to do: work {quoted(work)} is current on {everywhere}")
        return self._needs

    def carry_out(self, stop: threading.Event | None = None) -> None:
        self.submission.scheduler.write_down(self.submission.request)
        if self._needs:
            tell_what_code_holds_back(self._pipeline)
            self.report.begin(self._needs, self._target_count, len(self.submission.goals))
            self.submission.carry_out(stop)
            self.report.conclude(self.submission.request.shards)


def matching_targets(pipeline: Pipeline, work: str, pattern: str, ledger: Ledger) -> list[str]:
    """Each target whose id matches, and that has its own sources for the work."""
    sources = pipeline.own_sources(work)
    if not sources:
        raise BadConfig(
            f"work {quoted(work)} needs no source on its own target, so --match cannot tell which "
            "targets are meant for it.",
            "Name them instead.",
        )
    found: list[str] = []
    partial: list[str] = []
    for fields in ledger.matching(pattern, NAMES):
        present = sources & lenient_document(fields).record_names.keys()
        if present:
            (found if present == sources else partial).append(fields["id"])
    if partial:
        logger().warning(
            f"left out {counted(len(partial), 'target')} with only some of {listing(sources)}: "
            f"{listing(partial)}"
        )
    if not found:
        raise NotFound(
            f"no target matches {quoted(pattern)} and has {listing(sources)}.",
            "`lw status` lists the targets, and `lw put` adds a source.",
        )
    return found
