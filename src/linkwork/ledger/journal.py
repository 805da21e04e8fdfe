"""The journal: one row for each attempt, for people to look at. It never fails a step."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Self

from linkwork.core.errors import Transient, as_failure
from linkwork.core.log import logger
from linkwork.core.progress import Progress
from linkwork.core.text import printable
from linkwork.model.attempt import Attempt, Usage
from linkwork.model.record import Fields
from linkwork.stores.ports import ACTIVE_STAGES, JournalStore

_SECONDS_BETWEEN_BEATS = 5
_SECONDS_BETWEEN_LOOKS = 1
_SILENCE_MEANING_LOST = 30
_SECONDS_FOR_LAST_WRITES = 1.8  # an attempt may be held up for 2 s in all


class Journal:
    """Follows an attempt from a thread of its own. Leaving the block records how it ended."""

    def __init__(
        self,
        store: JournalStore | None,
        attempt: Attempt,
        stage: str,
        progress: Progress,
        *,
        in_pod: bool = False,
        pod: str | None = None,
    ) -> None:
        self._patience = _SECONDS_FOR_LAST_WRITES / (2 if in_pod else 1)  # a pod has two writers
        self.progress = progress
        self._store, self._attempt = store, attempt
        # An Indexed Job's pods have other names than their hosts.
        self.pod = printable(pod or socket.gethostname())
        self._row: Fields = {
            "attempt": attempt.id,
            "target": attempt.target,
            "work": attempt.work,
            "version": attempt.version,
            "started": attempt.started,
            "pod": self.pod,
            "stage": stage,
            "lost_after": _SILENCE_MEANING_LOST,
            **({"run": attempt.run.id} if attempt.run else {}),
        }
        self._stage_began = time.monotonic()
        self._changed = threading.Event()
        self._is_closing = False
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)

    def __enter__(self) -> Self:
        if self._store:
            self._writer.start()
        return self

    def enter(self, stage: str, **fields: object) -> None:
        now = time.monotonic()
        spent = {f"{self._row['stage']}_seconds": round(now - self._stage_began, 3)}
        if stage in ACTIVE_STAGES:
            self.progress.done = self.progress.total = 0
        self._row, self._stage_began = spent | self._row | fields | {"stage": stage}, now
        self._changed.set()

    def note_usage(self, usage: Usage) -> None:
        """The program's own time replaces that of the stage, since a sidecar starts after it."""
        self._row = self._row | {"usage": asdict(usage), "running_seconds": usage.seconds}

    def hand_over(self, within: float) -> None:
        """Another container carries on, and may take this long to start."""
        self.enter("running", lost_after=within + _SILENCE_MEANING_LOST)

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error:
            failure = as_failure(error)
            self.enter("failed", exit_code=failure.exit_code, error=printable(str(failure))[:4096])
        elif self._row["stage"] == "publishing":
            self.enter("succeeded", exit_code=0, error=None)
        self._is_closing = True
        self._changed.set()
        if self._store:
            self._writer.join(self._patience)

    def _keep_writing(self) -> None:
        written: Fields = {}
        next_beat, has_warned = 0.0, False
        while self._store:
            self._changed.clear()
            is_last = self._is_closing
            row = self._row | {"bytes_done": self.progress.done, "bytes_total": self.progress.total}
            if row != written or time.monotonic() >= next_beat:
                try:
                    self._store.save(self._attempt.id, row)
                    written, next_beat = row, time.monotonic() + _SECONDS_BETWEEN_BEATS
                except Exception as error:
                    if not has_warned:
                        has_warned = True
                        _warn(error)
            if is_last:
                return
            self._changed.wait(_SECONDS_BETWEEN_LOOKS)


def _warn(error: Exception) -> None:
    cause = error if isinstance(error, Transient) else as_failure(error)
    logger().warning(f"the journal was not written, and the step goes on: {cause}")


def stage_of(row: Fields, now: datetime) -> str:
    """The row's stage, or `lost` if its attempt fell silent before it ended."""
    with suppress(KeyError, TypeError):
        silent_for = now - row["heartbeat"]
        if row["stage"] in ACTIVE_STAGES and silent_for > timedelta(seconds=row["lost_after"]):
            return "lost"
    return str(row.get("stage"))
