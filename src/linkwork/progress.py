"""Counts the bytes of a transfer, and shows them once it has gone on for a while."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click
import structlog

from linkwork.text import duration_text, size_text

_SECONDS_BEFORE_A_BAR = 0.5
_SECONDS_BETWEEN_LINES = 5


class Progress:
    def __init__(self) -> None:
        self.done = self.total = 0
        self._lock = threading.Lock()

    def advance(self, size: int) -> None:
        with self._lock:
            self.done += size

    @contextmanager
    def showing(self, activity: str, total: int) -> Iterator[None]:
        self.done, self.total = 0, total
        finished = threading.Event()
        show = self._draw_bar if sys.stderr.isatty() else self._log_lines
        thread = threading.Thread(target=show, args=(activity, finished), daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _draw_bar(self, activity: str, finished: threading.Event) -> None:
        if finished.wait(_SECONDS_BEFORE_A_BAR):
            return
        label = f"{activity} {size_text(self.total)}"
        with click.progressbar(length=self.total, label=label, file=sys.stderr) as bar:
            while not finished.wait(0.1):
                bar.update(self.done - bar.pos)
            bar.update(self.done - bar.pos)

    def _log_lines(self, activity: str, finished: threading.Event) -> None:
        started = time.monotonic()
        while not finished.wait(_SECONDS_BETWEEN_LINES):
            done, total = self.done, self.total
            rate = done / (time.monotonic() - started)
            left = (total - done) / rate if rate else None
            structlog.get_logger().info(
                f"{activity}: {size_text(done)} of {size_text(total)}, {size_text(rate)}/s, "
                f"{'unknown time' if left is None else duration_text(left)} left",
                bytes_done=done,
                bytes_total=total,
                bytes_per_second=round(rate),
                seconds_left=None if left is None else round(left),
            )
