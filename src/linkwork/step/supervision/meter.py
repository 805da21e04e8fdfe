"""Measures a program under `lw run` and the local runner, as the wrapper does in a pod."""

import os
import resource
import time
from dataclasses import replace

from linkwork.core.linux import (
    children_of,
    memory_limit,
    oom_kills,
    peak_memory_of,
)
from linkwork.model.attempt import Usage
from linkwork.step.supervision.ending import Ending

_SECONDS_BEFORE_SAMPLES = 0.1  # a program that is still loading would look tiny


class Meter:
    """The kernel counts our own memory towards the peak of a program that we start.

    So a peak is taken from the kernel only if it is higher than ours, and otherwise from samples.
    """

    def __init__(self) -> None:
        self._began, self._cpu, self._peak = time.monotonic(), 0.0, 0
        self._kills_before = oom_kills()

    def sample(self, program: int) -> float:
        """Returns the seconds until the next sample is due."""
        if (wait := _SECONDS_BEFORE_SAMPLES - self.seconds) > 0:
            return wait
        unvisited = [program]
        while unvisited:
            process = unvisited.pop()
            self._peak = max(self._peak, peak_memory_of(process))
            unvisited += children_of(process)
        return min(self.seconds / 4, 1)

    def add(self, ended: resource.struct_rusage) -> None:
        self._cpu += ended.ru_utime + ended.ru_stime
        # Our own ru_maxrss would in turn include whatever started us, such as a notebook.
        if 1024 * ended.ru_maxrss > peak_memory_of(os.getpid()):
            self._peak = max(self._peak, 1024 * ended.ru_maxrss)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def complete(self, ending: Ending, seconds: float) -> Ending:
        usage = Usage(round(seconds, 3), round(self._cpu, 3), self._peak or None)
        # We may share the cgroup with others, so its count alone proves nothing.
        if ending.code == 137 and oom_kills() > self._kills_before:
            ending = replace(ending, is_out_of_memory=True, memory_limit=memory_limit())
        return replace(ending, usage=usage)
