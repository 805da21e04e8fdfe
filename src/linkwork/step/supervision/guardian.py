"""Kills all that a process has started, should that process be killed outright.

The orphans of a dead process can no longer be traced to it, and may have left its group. So it
gets a mark that they all inherit: a random value of a resource limit that Linux does not enforce.
A shell, which costs next to nothing while it waits, finds them by that.
"""

import os
import resource
import secrets
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from linkwork.core.linux import KILL_MARKED_SCRIPT, mark_process


class Guardian:
    """Acts once nobody holds `lifeline` open. Without /bin/sh, it does nothing."""

    def __init__(self) -> None:
        self._mark = 2**61 + secrets.randbits(61)
        self._shell: subprocess.Popen[bytes] | None = None
        reader, self.lifeline = os.pipe()
        with suppress(OSError):
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", KILL_MARKED_SCRIPT, "lw-guardian", str(self._mark)],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                start_new_session=True,  # out of reach of what kills a whole group
            )
            mark_process(self._shell.pid, resource.RLIM_INFINITY)  # and of an outer guardian
        os.close(reader)

    def watch(self, process: int) -> None:
        mark_process(process, self._mark)

    def wait(self) -> None:
        if self._shell:
            self._shell.wait()

    def dismiss(self) -> None:
        if self._shell:
            self._shell.kill()
        self.wait()


@contextmanager
def guarded() -> Iterator[None]:
    """What this process starts inside the block dies with it."""
    guardian = Guardian()
    guardian.watch(os.getpid())
    try:
        yield
    finally:
        guardian.dismiss()
        os.close(guardian.lifeline)
