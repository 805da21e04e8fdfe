"""Measures a program under `lw run` and the local runner, as the wrapper does in a pod."""

import os
import re
import resource
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from linkwork.model.attempt import Usage
from linkwork.step.supervision.ending import Ending

_CGROUPS = Path("/sys/fs/cgroup")
_NO_LIMIT = 2**62
_SECONDS_BEFORE_SAMPLES = 0.1  # a program that is still loading would look tiny


class Meter:
    """The kernel counts our own memory towards the peak of a program that we start.

    So a peak is taken from the kernel only if it is higher than ours, and otherwise from samples.
    """

    def __init__(self) -> None:
        self._began, self._cpu, self._peak = time.monotonic(), 0.0, 0
        self._kills_before = _oom_kills()

    def sample(self, program: int) -> float:
        """Returns the seconds until the next sample is due."""
        if (wait := _SECONDS_BEFORE_SAMPLES - self.seconds) > 0:
            return wait
        unvisited = [str(program)]
        while unvisited:
            process = unvisited.pop()
            self._peak = max(self._peak, _peak_of(process))
            with suppress(OSError):
                unvisited += Path(f"/proc/{process}/task/{process}/children").read_text().split()
        return min(self.seconds / 4, 1)

    def add(self, ended: resource.struct_rusage) -> None:
        self._cpu += ended.ru_utime + ended.ru_stime
        # Our own ru_maxrss would in turn include whatever started us, such as a notebook.
        if 1024 * ended.ru_maxrss > _peak_of("self"):
            self._peak = max(self._peak, 1024 * ended.ru_maxrss)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def complete(self, ending: Ending, seconds: float) -> Ending:
        usage = Usage(round(seconds, 3), round(self._cpu, 3), self._peak or None)
        # We may share the cgroup with others, so its count alone proves nothing.
        if ending.code == 137 and _oom_kills() > self._kills_before:
            ending = replace(ending, is_out_of_memory=True, memory_limit=_memory_limit())
        return replace(ending, usage=usage)


def memory_here() -> int:
    """The machine's, or less in a container."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, _memory_limit() or physical)


def _memory_limit() -> int | None:
    limit = _number_in("memory.max", "memory.limit_in_bytes", pattern=r"\A(\d+)")
    return limit if 0 < limit < _NO_LIMIT else None


def _peak_of(process: str) -> int:
    with suppress(OSError):
        if peak := re.search(rb"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_bytes()):
            return 1024 * int(peak[1])
    return 0


def _oom_kills() -> int:
    return _number_in("memory.events", "memory.oom_control", pattern=r"oom_kill (\d+)")


def _number_in(in_v2: str, in_v1: str, pattern: str) -> int:
    """From a file of our memory cgroup, which in a container is the root of the mount."""
    with suppress(OSError):
        own = dict(re.findall(r"(?m)^\d+:(memory|):/(.*)", Path("/proc/self/cgroup").read_text()))
        root, name = (_CGROUPS / "memory", in_v1) if "memory" in own else (_CGROUPS, in_v2)
        for path in (root / own.get("memory", own.get("", "")) / name, root / name):
            if path.exists():
                found = re.search(pattern, path.read_text())
                return int(found[1]) if found else 0
    return 0
