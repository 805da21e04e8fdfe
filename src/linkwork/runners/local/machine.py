"""What this machine has to give, and how much of it the steps that are running hold."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from linkwork.core.text import counted, size_text
from linkwork.model.definition import Program

_SMALLEST_SHARE = 100  # of a core's 1,000, so that a core has at most ten workers
_LIST_CARDS = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]


@dataclass(frozen=True)
class Grant:
    millicores: int  # thousandths add up exactly
    memory: int
    cards: tuple[str, ...]


def cards_here(environ: Mapping[str, str]) -> list[str]:
    """The GPUs that the caller may use. CUDA's own list ends before a negative number."""
    if (listed := environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = f",{listed.replace(' ', '')}".partition(",-")[0].split(",")
        return list(dict.fromkeys(name for name in names if name and name != "NoDevFiles"))
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(_LIST_CARDS, env=environ, text=True).split()
    return []


class Machine:
    def __init__(self, cores: int, memory: int, environ: Mapping[str, str]) -> None:
        self._cores, self._memory, self._environ = cores, memory, environ
        self._held: list[Grant] = []

    @cached_property
    def _cards(self) -> list[str]:
        return cards_here(self._environ)

    def lacks(self, program: Program) -> Iterator[str]:
        """Each thing of which the program asks for more than there is."""
        if program.cores > self._cores:
            yield f"{program.cores:g} cores, of {self._cores}"
        if program.memory > self._memory:
            yield f"{size_text(program.memory)} of memory, of {size_text(self._memory)}"
        if program.gpus and program.gpus > len(self._cards):
            yield f"{counted(program.gpus, 'GPU')}, of {len(self._cards)}"

    def take(self, program: Program) -> Grant | None:
        """None if it must wait. One that asks for too much takes every core, and so runs alone."""
        millicores, memory = 1000 * self._cores, min(program.memory, self._memory)
        if not any(self.lacks(program)):
            millicores = max(round(1000 * program.cores), _SMALLEST_SHARE)
        cards = self._cards if program.gpus else []
        free = [card for card in cards if not any(card in each.cards for each in self._held)]
        if (
            millicores + sum(each.millicores for each in self._held) > 1000 * self._cores
            or memory + sum(each.memory for each in self._held) > self._memory
            or min(program.gpus, len(cards)) > len(free)
        ):
            return None
        self._held.append(grant := Grant(millicores, memory, tuple(free[: program.gpus])))
        return grant

    def give_back(self, grant: Grant) -> None:
        self._held.remove(grant)
