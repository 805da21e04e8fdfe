"""What a submit says while it waits: log lines, and each change of a work's state."""

import re
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from shlex import join, quote

from linkwork.core.errors import RunsFailed
from linkwork.core.log import logger
from linkwork.core.names import Key
from linkwork.core.text import counted, printable, quoted
from linkwork.pipeline.goal import Goal, Need
from linkwork.pipeline.runner import NoCapacity
from linkwork.status.states import State, Status

_FAILURES_SHOWN = 20
_SECONDS_BETWEEN_REMINDERS = 60
_COLUMNS = {"current": "done", "running": "running", "waiting": "waiting", "failed": "failed"}


class SubmitReport:
    def __init__(
        self, work: str, on_change: Callable[[Status], None], *, keeps_logs: bool, is_forced: bool
    ) -> None:
        self._on_change = on_change
        self._again = "Submit again with --force --resume" if is_forced else "Submit again"
        self._keeps_logs = keeps_logs
        self._work, self._total, self._current = work, 0, 0
        self._statuses: dict[Key, Status] = {}
        self._counts: Counter[str] = Counter()
        self._announced: set[str] = set()
        self._reasons: dict[str, str] = {}
        self._failures: dict[Key, str] = {}
        self._first_failed: Key | None = None
        self._quiet_until: dict[object, float] = {}
        self._log = logger()

    def begin(self, needs: Sequence[Need], targets: int, unfinished: int) -> None:
        self._total, self._current = targets, targets - unfinished
        for need in needs:
            self._count(need.key, "waiting", need.reason)

    def goal_changed(self, goal: Goal, before: list[Need]) -> None:
        for key in {need.key for need in before} - {need.key for need in goal.needs}:
            self._count(key, "current")
        for need in goal.needs:
            self._follow(need)
        if goal.failure:
            self._count(goal.key, "failed", str(goal.failure))
            self._failures[goal.key] = printable(f"On {quoted(goal.target)}: {goal.failure}")
            self._log.warning(f"gave up on {quoted(goal.target)}")
        elif goal.is_over and not goal.needs and not goal.root:
            self._current += 1
            self._log.info(f"{quoted(goal.target)} is done: {self._current:,} of {self._total:,}")

    def waiting_for_capacity(self, cause: NoCapacity) -> None:
        self._remind("room", f"waiting for room: {cause}")

    def conclude(self, shards: Mapping[str, int]) -> None:
        if self._current == self._total:
            everywhere = counted(self._total, "target")
            fates = ", ".join(
                f"{shards[fate]:,} {fate}" for fate in ("ran", "kept", "from the history")
            )
            self._log.info(f"work {quoted(self._work)} is current on {everywhere}. Steps: {fates}")
            return
        failures = list(self._failures.values())
        lines = [f"{self._total - self._current:,} of {counted(self._total, 'target')} failed."]
        lines += failures[:_FAILURES_SHOWN]
        if hidden := failures[_FAILURES_SHOWN:]:
            lines.append(f"There are {len(hidden):,} more failures, named in the warnings above.")
        counts = self._tally(_COLUMNS | {"waiting": "not run"})
        if self._keeps_logs and self._first_failed:
            names = join(self._first_failed)
            lines.append(f"`lw logs {names}` has its whole output, and `lw debug {names}` a shell.")
        raise RunsFailed("\n".join(lines), f"{counts}. {self._again} to retry.")

    @property
    def summary(self) -> str:
        return self._tally(_COLUMNS)

    def _tally(self, words: Mapping[str, str]) -> str:
        return ", ".join(f"{self._counts[state]:,} {word}" for state, word in words.items())

    def _count(self, key: Key, state: State, reason: str | None = None) -> None:
        before = self._statuses.get(key)
        status = self._statuses[key] = Status(
            target=key[0], work=key[1], state=state, reason=reason
        )
        if before:
            self._counts[before.state] -= 1
        self._counts[state] += 1
        if status != before:
            self._on_change(status)

    def _follow(self, need: Need) -> None:
        run, subject = need.status, f"{quoted(need.work)} on {quoted(need.target)}"
        if need.error:
            self._count(need.key, "failed", need.error)
            if need.key not in self._failures:
                self._failures[need.key] = need.failure
                if need.state == "failed" and run and not self._first_failed:
                    self._first_failed = need.key
                self._log.warning(f"{need.outcome}. The cause follows at the end.")
            return
        if run and run.uid not in self._announced:
            self._reasons.setdefault(run.uid, need.reason)  # the first plan knows what it keeps
        # A Job is on its way once it exists. A local run waits for a core first.
        if not (run and (run.job or run.state == "running")):
            self._count(need.key, "waiting", (run and run.blocked_by) or need.reason)
            if run and run.blocked_by:
                self._remind(run.uid, f"{subject} is waiting: {run.blocked_by}.")
            return
        self._count(need.key, "waiting" if run.blocked_by else "running", run.blocked_by)
        if run.uid not in self._announced:
            self._announced.add(run.uid)
            job = f" as Job {run.job}" if run.job else ""
            self._log.info(f"running {subject}{job}: {self._reasons.pop(run.uid)}")
        if run.blocked_by:
            # A passing cause must not hide the lasting one. A new pod's name is no new cause.
            cause = re.sub(r'pods "[^"]*"', "", run.blocked_by)
            self._remind(
                (run.uid, cause),
                f"{subject} is waiting (Job {run.job}): {run.blocked_by.rstrip('.')}. "
                f"To give up, run `lw cancel {quote(need.target)}`.",
            )

    def _remind(self, subject: object, message: str) -> None:
        if time.monotonic() >= self._quiet_until.get(subject, 0):
            self._quiet_until[subject] = time.monotonic() + _SECONDS_BETWEEN_REMINDERS
            self._log.warning(message)
