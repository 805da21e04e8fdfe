"""Judges the processes that a program leaves running when it exits with 0.

images/wrapper/lw-wrap.c does the same in a pod, and runners/local/leftovers.sh under --docker.
"""

import os
import signal
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from linkwork.core.linux import (
    has_children,
    is_computing,
    paths_open_for_writing,
    processes_by_parent,
)
from linkwork.step.supervision.ending import Ending, Reason

SECONDS_BETWEEN_LOOKS = 0.05
_SECONDS_OF_A_MOMENT = 0.75
_BAD_DATA = 65
# How a process ends when the script has stopped it on purpose, as with `kill $!`.
_STOPPED = [code for number in (signal.SIGTERM, signal.SIGINT) for code in (-number, 128 + number)]


@dataclass(frozen=True)
class Leftover:
    id: int
    name: str
    root: int  # the child of ours that it is, or descends from


def find_leftovers(sparing: Collection[int] = ()) -> list[Leftover]:
    """Our descendants, but for the children in `sparing` and theirs."""
    if not has_children():
        return []
    children = processes_by_parent()
    found = [Leftover(own, name, own) for own, name in children[os.getpid()] if own not in sparing]
    for each in found:  # which grows meanwhile
        found += (Leftover(own, name, each.root) for own, name in children.pop(each.id, ()))
    return found


class LeftoverWatch:
    """Decides whether to wait for the leftovers, for three quarters of a second at a time.

    They get more time for as long as they are at work: if one has an output open for writing, if
    the outputs have changed, or if one was mostly computing. The last is for a command such as
    `sort -o out/x`, which opens its file only at the very end.
    """

    def __init__(self, outdir: Path, patience: float) -> None:
        self._outdir = os.path.realpath(outdir)
        self._deadline = time.monotonic() + patience
        self._writers: dict[int, str] = {}  # by their root
        self._stamp: int | None = None
        self._moment_ends = 0.0
        self._busy_votes = 0
        self._suspect = ""
        self.failure: Ending | None = None

    def is_worth_waiting(self, leftovers: list[Leftover]) -> bool:
        if not leftovers or self.failure:
            self._stamp = None  # they have ended by themselves, so no change is a cut
            return False
        writers = [each for each in leftovers if self._has_output_open(each.id)]
        busy = [each for each in leftovers if is_computing(each.id)]
        self._writers |= {each.root: each.name for each in writers}
        self._busy_votes += 1 if busy else -1
        self._suspect = (writers or busy or leftovers)[0].name
        if time.monotonic() < self._moment_ends:
            return True
        earlier, self._stamp = self._stamp, self._stamp_of_outputs()
        if earlier is not None:
            if not writers and self._busy_votes <= 0 and earlier == self._stamp:
                return False
            if time.monotonic() >= self._deadline:
                self._fail(Reason.LEFT_RUNNING, self._suspect)
                return False
        self._moment_ends, self._busy_votes = time.monotonic() + _SECONDS_OF_A_MOMENT, 0
        return True

    def note_end(self, child: int, status: int) -> None:
        if child in self._writers and os.waitstatus_to_exitcode(status) not in (0, *_STOPPED):
            self._fail(Reason.LEFT_FAILED, self._writers[child])

    def note_kill(self) -> None:
        """One that seemed idle may have begun to write just before it was killed."""
        if self._stamp is not None and self._stamp != self._stamp_of_outputs():
            self._fail(Reason.LEFT_RUNNING, self._suspect)

    def _fail(self, reason: Reason, name: str) -> None:
        self.failure = self.failure or Ending(_BAD_DATA, reason, leftover=name)

    def _has_output_open(self, process: int) -> bool:
        metadata, artifacts = f"{self._outdir}/metadata.json", f"{self._outdir}/artifacts/"
        paths = paths_open_for_writing(process)
        return any(path == metadata or path.startswith(artifacts) for path in paths)

    def _stamp_of_outputs(self) -> int:
        """A number that changes with any of them."""
        stamp = 0
        for path in self._outputs():
            with suppress(OSError):
                status = os.lstat(path)
                stamp += status.st_ctime_ns + status.st_size
        return stamp

    def _outputs(self) -> Iterator[str]:
        yield f"{self._outdir}/metadata.json"
        for directory, _, names in os.walk(f"{self._outdir}/artifacts"):
            yield directory
            yield from (f"{directory}/{name}" for name in names)
