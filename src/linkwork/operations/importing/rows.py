"""Makes a result of each row of a sheet, after checking all of them."""

import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from linkwork.artifacts.linked_objects import is_link, name_of_link
from linkwork.artifacts.outputs import Outputs
from linkwork.artifacts.transfer import Transfer
from linkwork.core.errors import BadData
from linkwork.core.log import logger
from linkwork.core.names import parse_target
from linkwork.core.progress import Progress
from linkwork.core.text import counted, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.operations.importing.sheet import Row, Sheet
from linkwork.operations.put import store_source
from linkwork.step.metadata import LARGEST_METADATA
from linkwork.stores.connect import Stores
from linkwork.stores.encoding import encode

T = TypeVar("T")
MOST_ROWS = 1_000_000
_VERSION = "1"
_NO_SAMPLE = re.compile(r"(?i)#|(grand |sub)?(totals?|sum|mean|average):?\Z")
_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
_ROWS_AT_ONCE = 8


@dataclass(frozen=True)
class _Sample:
    target: str
    metadata: dict[str, str]
    paths: Sequence[str]


@dataclass
class Tally:
    fates: Counter[str] = field(default_factory=Counter)
    pinned: list[str] = field(default_factory=list)
    losses: list[str] = field(default_factory=list)


class Import:
    """`home` is the directory that the sheet's paths start from."""

    def __init__(
        self, sheet: Sheet, id: str | None, files: Sequence[str], home: Path, stores: Stores
    ) -> None:
        self._sheet, self._home, self._stores = sheet, home, stores
        self._files = {sheet.index_of(column) for column in files}
        first = next(number for number, name in enumerate(sheet.columns) if name)
        self._unnamed = first if id else 0  # columns to pass over, such as pandas' index
        self.targets: Collection[str] = ()  # once `problems` has looked
        self._id = first if id is None else sheet.index_of(id)
        self._lock = threading.Lock()
        self.id_column = sheet.columns[self._id]
        if id is None and self._id in self._files:
            raise BadData(
                f"the first column, {quoted(self.id_column)}, holds files.",
                "Name the ids' with --id.",
            )
        if id is None:
            sheet.check_first_column()

    def count_rows(self) -> int:
        count = 0
        for count, _ in enumerate(self._sheet.rows(), 1):
            if count > MOST_ROWS:
                raise BadData(f"the sheet has more than {MOST_ROWS:,} rows.", "Split it.")
        if not count:
            raise BadData(
                f"the sheet has no row below its header on line {self._sheet.header_line}."
            )
        return count

    def problems(self, count: int) -> list[str]:
        """One for each row that cannot be imported, in their order."""
        found: dict[int, str] = {}

        def with_files() -> Iterator[tuple[int, _Sample]]:
            line_of: dict[str, int] = {}
            self.targets = line_of
            for row in self._sheet.rows():
                try:
                    sample = self._sample(row)
                except ValueError as error:
                    found[row.line] = str(error)
                    continue
                if (first := line_of.setdefault(sample.target, row.line)) != row.line:
                    found[row.line] = (
                        f"the id {quoted(sample.target)} is also on line {first}. Give each row "
                        "an id of its own, or name another column with --id."
                    )
                if _NO_SAMPLE.match(sample.target):
                    logger().warning(
                        f"line {row.line} looks like a comment or a total, but counts as the "
                        f"target {quoted(sample.target)}. If it is none, `lw rm` that."
                    )
                if sample.paths:
                    yield row.line, sample

        def check_files(numbered: tuple[int, _Sample]) -> None:
            line, sample = numbered
            faults = []
            for path in sample.paths:
                try:
                    Outputs.named([path], self._stores)
                except BadData as error:
                    faults.append(str(error))
            if faults:
                found[line] = " ".join(filter(None, [found.get(line), *faults]))

        self._side_by_side(check_files, with_files(), count)
        return [f"line {line}: {found[line]}" for line in sorted(found)]

    def carry_out(
        self, work: str, origin: str | None, count: int, tell: Callable[[int], None]
    ) -> Tally:
        """`origin` is the sheet's name in the records. `tell` hears how many rows are done."""
        tally, ledger = Tally(), Ledger(self._stores)

        def bring_in(sample: _Sample) -> None:
            outputs = Outputs.named(sample.paths, self._stores)
            attempt = ledger.begin(sample.target, work, _VERSION)
            put = store_source(
                attempt, outputs, sample.metadata, self._stores, Progress(), sheet=origin
            )
            with self._lock:
                tally.fates[put.fate] += 1
                tally.pinned += [sample.target] * (put.fate == "pinned")
                tally.losses += filter(None, [put.loss])
                tell(tally.fates.total())

        self._side_by_side(bring_in, map(self._sample, self._sheet.rows()), count)
        return tally

    def _side_by_side(self, act: Callable[[T], None], items: Iterable[T], count: int) -> None:
        tasks = (partial(act, item) for item in items)
        Transfer(self._stores, Progress()).perform_in(min(count, _ROWS_AT_ONCE), tasks)

    def _sample(self, row: Row) -> _Sample:
        columns = self._sheet.columns
        for number, cell in enumerate(row.cells[: row.width]):
            if cell and number >= self._unnamed and not any(columns[number : number + 1]):
                raise ValueError(
                    f"{quoted(cell[:80])} is in column {number + 1}, which has no name on line "
                    f"{self._sheet.header_line}. Name it, or put a cell that holds the separator "
                    "in quotes. If that line is a title, name the id's column with --id."
                )
        if len(row.cells) == 1 and sum(map(bool, columns)) > 1:
            raise ValueError(
                f"{quoted(row.cells[0][:80])} is one cell, but the header has several. "
                "Give the row the header's separator, or remove it."
            )
        cells = (row.cells + [""] * len(columns))[: len(columns)]
        try:
            target = parse_target(cells[self._id])
        except ValueError as error:
            raise ValueError(f"the id {error}, in the column {quoted(self.id_column)}.") from None
        if target.lower() == self.id_column:
            raise ValueError("it repeats the header. Remove it.")
        paths = {n: self._path_of(cells[n]) for n in sorted(self._files) if cells[n]}
        names = {number: _name_of(path) for number, path in paths.items()}
        if len({*names.values()}) < len({*paths.values()}):
            raise ValueError(f"two of its {counted(len(paths), 'file')} have one name. Rename one.")
        metadata = {
            name: names.get(number, cells[number])
            for number, name in enumerate(columns)
            if name and number != self._id
        }
        if len(encode(metadata)) > LARGEST_METADATA:
            raise ValueError("its cells take more than the 1 MiB that metadata may have.")
        return _Sample(target, metadata, list(paths.values()))

    def _path_of(self, cell: str) -> str:
        if "\0" in cell:
            raise ValueError("a path holds a NUL character.")
        if _ADDRESS.match(cell) and not is_link(cell):
            raise ValueError(
                f"{quoted(cell[:80])} is an address, but only paths and s3:// are taken. "
                "Download it first."
            )
        return cell if is_link(cell) else str(self._home / os.path.expanduser(cell))


def _name_of(path: str) -> str:
    return name_of_link(path) if is_link(path) else os.path.basename(os.path.abspath(path))
