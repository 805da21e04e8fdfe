"""Counts what became of the sources of an import, and tells the user."""

import re
import threading
import time
from collections import Counter
from collections.abc import Callable

from linkwork.core.log import logger
from linkwork.core.text import counted, listing, quoted
from linkwork.operations.importing.source import Source
from linkwork.operations.put import Put

_SECONDS_BETWEEN_REPORTS = 5
_NO_SAMPLE = re.compile(r"(?i)#|(grand |sub)?(totals?|sum|mean|average):?\Z")


class Tally:
    """`show` takes a line of progress for a terminal. Without it, a log line comes now and then."""

    def __init__(self, work: str, total: int, show: Callable[[str], None] | None = None) -> None:
        self._work, self._total, self._show = work, total, show
        self.fates: Counter[str] = Counter()
        self._pinned: list[str] = []
        self._losses: list[str] = []
        self._lock, self._next_report = (
            threading.Lock(),
            time.monotonic() + _SECONDS_BETWEEN_REPORTS,
        )
        if show and total:
            show(f"{work}: 0 of {counted(total, 'source')} stored")

    def note(self, source: Source, put: Put) -> None:
        with self._lock:
            self.fates[put.fate] += 1
            self._pinned += [source.target] * (put.fate == "pinned")
            self._losses += filter(None, [put.loss])
            if put.fate == "new" and _NO_SAMPLE.match(source.target):
                logger().warning(
                    f"line {source.rows[0].line} looks like a comment or a total, but counts as "
                    f"the target {quoted(source.target)}. If it is none, `lw rm` that."
                )
            done = f"{self.fates.total():,} of {counted(self._total, 'source')}"
            if self._show:
                self._show(f"{self._work}: {done} stored")
            elif time.monotonic() >= self._next_report:
                self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
                logger().info(f"importing: {done}")

    def warn(self) -> None:
        for loss in sorted(self._losses):
            logger().warning(loss)
        if self._pinned:
            logger().warning(
                f"these are pinned, and stay as they are: {listing(self._pinned)}. To take the "
                f"sheet's row for one, run `lw pin TARGET {self._work} --off`, and import again."
            )

    def __str__(self) -> str:
        fates = ", ".join(
            f"{self.fates[fate]:,} {fate}" for fate in ("new", "changed", "unchanged")
        )
        return fates + f", {len(self._pinned):,} pinned" * bool(self._pinned)
