"""Tells whether a result still follows from the results that it read."""

from collections.abc import Callable
from functools import cache

from linkwork.document import Document, Work
from linkwork.errors import BadData
from linkwork.model import Input
from linkwork.text import printable


class Lineage:
    """Reads each document once, so that all its answers about a target fit together."""

    def __init__(self, read: Callable[[str], Document]) -> None:
        self.document = cache(read)
        self._known: dict[Input, str | None] = {}

    def why_stale(self, work: Work) -> str | None:
        if work.identity not in self._known:
            self._known[work.identity] = None  # ends a cycle, which only a hand could write
            reasons = (self._why_outdated(read, work) for read in inputs_of(work))
            self._known[work.identity] = next(filter(None, reasons), None)
        return self._known[work.identity]

    def _why_outdated(self, read: Input, reader: Work) -> str | None:
        name = label_of(read, reader.newest.target)
        try:
            current = self.document(read.target).work(read.work)
        except BadData:
            return f"{name} is damaged"
        if current is None:
            return None  # an intermediate that was removed to save space spoils nothing
        if current.identity != read:
            return f"{name} was replaced"
        return f"{name} is stale" if self.why_stale(current) else None


def inputs_of(work: Work) -> list[Input]:
    """What it read, apart from an earlier result of its own."""
    own = (work.newest.target, work.name)
    inputs = dict.fromkeys(read for result in work.results for read in result.inputs)
    return [read for read in inputs if (read.target, read.work) != own]


def label_of(read: Input, home_target: str) -> str:
    return printable(read.work if read.target == home_target else f"{read.work}@{read.target}")
