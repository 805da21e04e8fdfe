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

_RLIMIT_LOCKS = 10
# It looks again until nothing changes, because a process may fork just before it is killed.
_SCRIPT = """
read -r _
for _ in 1 2 3 4 5 6 7 8 9 10; do
    found=$(grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits)
    [ "$found" = "$last" ] && break
    last=$found
    for file in $found; do file=${file%/limits}; kill -KILL "${file#/proc/}"; done
done
"""


class Guardian:
    """Acts once nobody holds `lifeline` open. Without /bin/sh, it does nothing."""

    def __init__(self) -> None:
        self._mark = 2**61 + secrets.randbits(61)
        self._shell: subprocess.Popen[bytes] | None = None
        reader, self.lifeline = os.pipe()
        with suppress(OSError):
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SCRIPT, "lw-guardian", str(self._mark)],
                stdin=reader,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.defpath},
                start_new_session=True,  # out of reach of what kills a whole group
            )
            _set_mark(self._shell.pid, resource.RLIM_INFINITY)  # and of an outer guardian
        os.close(reader)

    def watch(self, process: int) -> None:
        _set_mark(process, self._mark)

    def wait(self) -> None:
        if self._shell:
            self._shell.wait()

    def dismiss(self) -> None:
        if self._shell:
            self._shell.kill()
        self.wait()


def _set_mark(process: int, mark: int) -> None:
    with suppress(OSError, ValueError):  # a sandbox may refuse
        _, hard = resource.prlimit(process, _RLIMIT_LOCKS)
        resource.prlimit(process, _RLIMIT_LOCKS, (mark, hard))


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
