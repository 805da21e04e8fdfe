"""A source as a sheet or a pipeline file gives it: cells, and paths that are yet to be read."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from linkwork.artifacts.linked_objects import is_link, name_of_link
from linkwork.artifacts.outputs import Outputs, StoredFiles
from linkwork.artifacts.transfer import Transfer
from linkwork.core.errors import BadData
from linkwork.core.names import Key
from linkwork.core.progress import Progress
from linkwork.model.wiring import Variables
from linkwork.operations.put import Part
from linkwork.stores.connect import Stores

T = TypeVar("T")
VERSION = "1"
_SOURCES_AT_ONCE = 8


@dataclass(frozen=True)
class SourceRow:
    line: int = field(compare=False)
    metadata: Mapping[str, str]
    paths: Mapping[str, str]  # as typed, by their artifacts' names
    matrix: Variables = field(default_factory=dict)


class BadFiles(BadData):
    """What is wrong with a source's files, by the line of each row."""

    def __init__(self, faults: Mapping[int, str]) -> None:
        self.faults = faults
        super().__init__(" ".join(faults.values()))


@dataclass(frozen=True)
class Source:
    target: str
    work: str
    rows: Sequence[SourceRow]
    home: Path  # where its paths start
    sheet: str | None = None  # the name by which records know that

    @property
    def key(self) -> Key:
        return self.target, self.work

    def parts(
        self, stores: Stores, stored: Mapping[tuple[str, str], StoredFiles] | None = None
    ) -> list[Part]:
        """`stored` stands in for files that need not be read, by their name and path."""
        parts, faults, stored = [], defaultdict[int, list[str]](list), stored or {}
        for row in self.rows:
            outputs = []
            for name, typed in sorted(row.paths.items()):
                try:
                    kept = stored.get((name, typed))
                    outputs.append(_copy_of(kept) if kept else self._scan(name, typed, stores))
                except BadData as error:
                    faults[row.line].append(str(error))
            parts.append(Part(Outputs.joined(outputs), row.metadata, row.matrix, row.paths))
        if faults:
            raise BadFiles({line: " ".join(each) for line, each in faults.items()})
        return parts

    def _scan(self, name: str, typed: str, stores: Stores) -> Outputs:
        outputs, folder = (
            Outputs.named([path_of(typed, self.home)], stores),
            name.rpartition("/")[0],
        )
        return outputs.within(folder) if folder else outputs


def _copy_of(kept: StoredFiles) -> Outputs:
    """With entries of its own, since an upload writes into them."""
    return Outputs((), (), [StoredFiles(kept.prefix, [*map(replace, kept.entries)])])


def path_of(typed: str, home: Path) -> str:
    return typed if is_link(typed) else str(home / os.path.expanduser(typed))


def name_of(typed: str, home: Path) -> str:
    path = path_of(typed, home)
    return name_of_link(path) if is_link(path) else os.path.basename(os.path.abspath(path))


def side_by_side(act: Callable[[T], None], items: Iterable[T], stores: Stores) -> None:
    Transfer(stores, Progress()).perform_in(_SOURCES_AT_ONCE, (partial(act, i) for i in items))
