"""Brings one work up to date on many targets."""

import threading
from collections.abc import Callable, Sequence

from linkwork.api.engine import EngineSettings, open_engine, tell_what_code_holds_back
from linkwork.api.submit_report import SubmitReport
from linkwork.core.errors import BadUsage
from linkwork.core.log import logger
from linkwork.core.text import counted, quoted
from linkwork.pipeline.goal import Need
from linkwork.pipeline.matching import matching_targets
from linkwork.pipeline.submission import Submission
from linkwork.results.ledger import Ledger
from linkwork.results.states import Status
from linkwork.stores.connect import Stores

_JOBS_AT_ONCE = 10
_RUNS_FOR_A_CORE = 10  # enough to fill it with works of `cpu: 0.1`


class Submit:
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
    ) -> None:
        if resume and not force:
            raise BadUsage("--resume goes with --force. Any other submit carries on by itself.")
        self._resume = resume
        self._work, self._force, self._ledger = work, force, Ledger(stores)
        self.engine = engine = open_engine(settings, stores)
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
        if self._needs:
            tell_what_code_holds_back(self._pipeline)
            self.report.begin(self._needs, self._target_count, len(self.submission.goals))
            self.submission.carry_out(stop)
            self.report.conclude()
