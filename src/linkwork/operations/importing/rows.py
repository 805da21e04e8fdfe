"""Reads the rows of a sheet as sources, and says what is wrong with each that is none."""

import io
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from linkwork.artifacts.linked_objects import is_link
from linkwork.artifacts.temporary import temporary_root
from linkwork.core.errors import BadData, BadRows
from linkwork.core.names import key_segment, parse_target
from linkwork.core.text import counted, printable, quoted
from linkwork.model.sources import SheetColumns
from linkwork.model.wiring import MOST_SHARDS, parse_variable_name
from linkwork.operations.importing.removed_rows import name_of_sheet
from linkwork.operations.importing.sheet import Row, Sheet
from linkwork.operations.importing.source import Source, SourceRow, name_of, path_of
from linkwork.step.metadata import LARGEST_METADATA
from linkwork.stores.encoding import encode

MOST_ROWS = 1_000_000
_LINES_SHOWN = 20
_ADDRESS = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")


@contextmanager
def opened_sheet(file: BinaryIO, work: str, columns: SheetColumns) -> Iterator["SheetRows"]:
    name = str(file.name)
    # A copy can be read more than once, and stays as it was when it was checked.
    with tempfile.TemporaryFile(dir=temporary_root()) as copy:
        shutil.copyfileobj(file, copy)
        text = io.TextIOWrapper(copy, encoding="utf-8-sig", newline="")
        try:
            rows = SheetRows(Sheet(text, name, columns.named), name, work, columns)
        except UnicodeDecodeError:
            raise BadData(f"{quoted(name)} is not UTF-8 text.", 'Save it as "CSV UTF-8".') from None
        yield rows


class SheetRows:
    def __init__(self, sheet: Sheet, name: str, work: str, columns: SheetColumns) -> None:
        self.sheet, self.name, self.work, self._columns = sheet, name, work, columns
        self.origin = printable(name_of_sheet(Path(name))) if Path(name).is_file() else None
        self._home = Path(name).parent if self.origin else Path()
        self._files = sorted({sheet.index_of(column) for column in columns.files})
        self._variables = {_variable_for(each): sheet.index_of(each) for each in columns.rows}
        first = next(number for number, name in enumerate(sheet.columns) if name)
        self._unnamed = first if columns.id else 0  # columns to pass over, such as pandas' index
        self._id = first if columns.id is None else sheet.index_of(columns.id)
        self.id_column = sheet.columns[self._id]
        listed = {*map(sheet.index_of, columns.named)}
        self._kept = {
            name: number
            for number, name in enumerate(sheet.columns)
            if name and number != self._id and (columns.kept is None or number in listed)
        }
        if columns.id is None and self._id in self._files:
            raise BadData(
                f"the first column, {quoted(self.id_column)}, holds files.",
                "Name the ids' with --id.",
            )
        if columns.id is None:
            sheet.check_first_column()
        self.count = self._count_rows()
        self.faults: dict[int, str] = {}  # by line
        self._without_id: set[int] = set()
        self.lines: dict[str, int] = {}  # of each target's first row

    @property
    def keys(self) -> list[str]:
        """Those of each source's metadata."""
        return [*self._kept]

    @property
    def about_rows_without_id(self) -> str | None:
        lines = sorted(self._without_id)
        shown = ", ".join(map(str, lines[:_LINES_SHOWN])) + " and more" * (
            len(lines) > _LINES_SHOWN
        )
        place = f"{quoted(self.name)} has no {self.id_column} on line {shown}"
        return f"{place}, so the source {quoted(self.work)} passes over that" if lines else None

    def _count_rows(self) -> int:
        count = 0
        for count, _ in enumerate(self.sheet.rows(), 1):
            if count > MOST_ROWS:
                raise BadData(f"the sheet has more than {MOST_ROWS:,} rows.", "Split it.")
        if not count:
            raise BadData(
                f"the sheet has no row below its header on line {self.sheet.header_line}."
            )
        return count

    def sources(self) -> Iterator[Source]:
        """It notes `faults` and `lines` on its way. Only rows that share ids are held in memory."""
        grouped: dict[str, dict[tuple[str, ...], SourceRow]] = {}
        for target, row in self._rows():
            first = self.lines.setdefault(target, row.line)
            if self._variables or self._columns.kept is not None:
                own = grouped.setdefault(target, {})
                other = own.setdefault(tuple(row.matrix.values()), row)
                if other is not row and (other != row or self._columns.kept is None):
                    self.note(row.line, self._repetition(target, other.line))
                elif len(own) == MOST_SHARDS + 1:
                    self.note(row.line, f"{quoted(target)} has more than {MOST_SHARDS:,} rows.")
                continue
            if first != row.line:
                self.note(row.line, self._repetition(target, first))
            yield Source(target, self.work, [row], self._home, self.origin)
        for target, rows in grouped.items():
            # By their values, so that sorting the sheet changes no result.
            ordered = sorted(self._by_file_names([*rows.values()]), key=_as_people_count)
            yield Source(target, self.work, ordered, self._home, self.origin)

    def _by_file_names(self, rows: list[SourceRow]) -> list[SourceRow]:
        """A path among the values becomes its file's name, so that moving data reruns nothing."""
        columns = self.sheet.columns
        files = {name: columns[n] for name, n in self._variables.items() if n in self._files}
        named = [
            replace(row, matrix={**row.matrix, **{n: row.metadata[c] for n, c in files.items()}})
            for row in rows
        ]
        return named if len({tuple(row.matrix.values()) for row in named}) == len(rows) else rows

    def note(self, line: int, fault: str) -> None:
        self.faults[line] = f"{self.faults.get(line, '')} {fault}".lstrip()

    def refuse_faults(self) -> None:
        if self.faults:
            rows = counted(len(self.faults), "row")
            lines = (printable(f"line {n}: {fault}") for n, fault in sorted(self.faults.items()))
            head = f"nothing was imported, because of {rows} of {quoted(self.name)}:"
            raise BadRows("\n".join([head, *lines]))

    def _repetition(self, target: str, line: int) -> str:
        said = f"the id {quoted(target)} is also on line {line}"
        if self._variables:
            return (
                f"{said}, with the same {' and '.join(self._columns.rows)}. Change or remove one."
            )
        if self._columns.kept is not None:
            return f"{said}, with other cells. Make them agree, or keep fewer columns."
        return (
            f"{said}. Give each row an id of its own, or name another column with --id. For "
            "several rows of one id, name the column that tells them apart with --rows or, in a "
            "pipeline file, with `rows`. A column of files will do."
        )

    def _rows(self) -> Iterator[tuple[str, SourceRow]]:
        for row in self.sheet.rows():
            try:
                cells = self._cells(row)
                if cells[self._id] or self._columns.kept is None:
                    yield self._target(cells), self._source_row(row.line, cells)
                else:
                    self._without_id.add(row.line)
            except ValueError as error:
                self.note(row.line, str(error))

    def _cells(self, row: Row) -> list[str]:
        columns = self.sheet.columns
        for number, cell in enumerate(row.cells[: row.width]):
            if cell and number >= self._unnamed and not any(columns[number : number + 1]):
                raise ValueError(
                    f"{quoted(cell[:80])} is in column {number + 1}, which has no name on line "
                    f"{self.sheet.header_line}. Name it, or put a cell that holds the separator "
                    "in quotes. If that line is a title, name the id's column with --id."
                )
        if len(row.cells) == 1 and sum(map(bool, columns)) > 1:
            raise ValueError(
                f"{quoted(row.cells[0][:80])} is one cell, but the header has several. "
                "Give the row the header's separator, or remove it."
            )
        return (row.cells + [""] * len(columns))[: len(columns)]

    def _target(self, cells: list[str]) -> str:
        try:
            target = parse_target(cells[self._id])
        except ValueError as error:
            raise ValueError(f"the id {error}, in the column {quoted(self.id_column)}.") from None
        if target.lower() == self.id_column:
            raise ValueError("it repeats the header. Remove it.")
        return target

    def _source_row(self, line: int, cells: list[str]) -> SourceRow:
        paths = {number: _checked_path(cells[number]) for number in self._files if cells[number]}
        names = self._names_of(paths)
        metadata = {name: names.get(number, cells[number]) for name, number in self._kept.items()}
        if len(encode(metadata)) > LARGEST_METADATA:
            raise ValueError("its cells take more than the 1 MiB that metadata may have.")
        matrix = {name: cells[number] for name, number in self._variables.items()}
        return SourceRow(line, metadata, {names[n]: path for n, path in paths.items()}, matrix)

    def _names_of(self, paths: Mapping[int, str]) -> dict[int, str]:
        """Different files of one name go into directories that are named for their columns."""
        names = {number: name_of(path, self._home) for number, path in paths.items()}
        files = Counter(
            name for name, _ in {(names[n], path_of(p, self._home)) for n, p in paths.items()}
        )
        folders = {n: key_segment(self.sheet.columns[n]) for n in names if files[names[n]] > 1}
        if clash := {*folders.values()} & {name for n, name in names.items() if n not in folders}:
            raise ValueError(f"{quoted(clash.pop())} would be a file and a directory. Rename one.")
        return names | {number: f"{folder}/{names[number]}" for number, folder in folders.items()}


def _variable_for(column: str) -> str:
    """`Lane number` gives the variable Lane_number."""
    try:
        return parse_variable_name(re.sub(r"\W", "_", column.strip(), flags=re.ASCII))
    except ValueError as error:
        raise BadData(f"a column of `rows` becomes a variable, but this {error}.") from None


def _as_people_count(row: SourceRow) -> tuple[list[str], list[str]]:
    """L2 comes before L10."""
    values = [*row.matrix.values()]
    return [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), each) for each in values], values


def _checked_path(cell: str) -> str:
    if "\0" in cell:
        raise ValueError("a path holds a NUL character.")
    if _ADDRESS.match(cell) and not is_link(cell):
        raise ValueError(
            f"{quoted(cell[:80])} is an address, but only paths and s3:// are taken. "
            "Download it first."
        )
    return cell
