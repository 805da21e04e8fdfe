"""Reads a table of targets as a spreadsheet program saves it."""

import csv
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice, pairwise, takewhile
from typing import NamedTuple, TextIO

from linkwork.core.errors import BadData
from linkwork.core.text import listing, quoted

_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}
_DECLARED_SEPARATOR = re.compile(r"sep=(.)\r?\n?", re.IGNORECASE)  # a first line that Excel knows
_USUAL_HEADER = re.compile(r"(?i)(sample|target|subject)([ _-]?(id|name))?|id|name")
_NUMBER = re.compile(r"-?[0-9]+([.,][0-9]+)?")
_ROWS_SAMPLED = 100
_MOST_TITLE_LINES = 10
_MOST_LINES_ABOVE = 200  # a header that holds the columns which --id and --files name


class Row(NamedTuple):
    line: int
    cells: list[str]  # without the space around them
    width: int  # up to the last one that is filled


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: Row
    titles: Sequence[Row]
    misfits: int  # sampled rows that have another number of cells

    def ends_at(self, row: Row) -> bool:
        """A table under a line such as [Data] ends at the next of its kind."""
        return bool(self.titles) and _is_section(self.titles[-1]) and _is_section(row)


class Sheet:
    """Columns are known by their names in lower case. The file must be open with `newline=""`."""

    def __init__(self, file: TextIO, name: str, named_columns: Sequence[str]) -> None:
        self._file, self._name = file, quoted(name)
        self._named = {column.strip().lower() for column in named_columns}
        self._layout = self._find_layout()
        self.titles, self.header_line = self._layout.titles, self._layout.header.line
        self.columns = [cell.lower() for cell in self._layout.header.cells]
        column, times = Counter(filter(None, self.columns)).most_common(1)[0]
        if times > 1:
            raise BadData(
                f"line {self.header_line} of {self._name} names the column {quoted(column)} twice.",
                "Rename one, or add a header if this line is none.",
            )

        if not self._named:
            self._check_header()
        self._check_other_sections()

    def check_first_column(self) -> None:
        """It holds the ids unless --id names another, which is right only if it looks so."""
        cells = self._layout.header.cells
        first, *others = filter(None, cells)
        usual = [name for name in others if _USUAL_HEADER.fullmatch(name)]
        likely = [first] if _USUAL_HEADER.fullmatch(first) else [*usual, first]
        is_unnamed = not cells[0] and any(row.cells[0] for row in self.rows())
        if is_unnamed or len(likely) > 1:
            doubt = "has no name" if is_unnamed else f"is {quoted(first)}"
            offers = " or ".join(f"--id {shlex.quote(name)}" for name in likely)
            raise BadData(
                f"the first column of {self._name} {doubt}, so it may not hold the ids.",
                f"Name their column with {offers}{', or in the header' * is_unnamed}.",
            )

    def _check_other_sections(self) -> None:
        if not (self.titles and _is_section(self.titles[-1]) and self._named):
            return
        for above, row in pairwise(self._rows(self._layout.separator, is_strict=False)):
            if row.line > self.header_line and _is_section(above) and self._has_named(row):
                raise BadData(
                    f"{self._name} has two tables with the column {listing(self._named)}, on lines "
                    f"{self.header_line} and {row.line}.",
                    "Remove the one that is not meant.",
                )

    def _has_named(self, row: Row) -> bool:
        return bool(self._named) and self._named <= {*map(str.lower, row.cells)}

    def _check_header(self) -> None:
        """Taking the wrong line for it would lose a target, or make one of the real header."""
        below = next(self.rows(), None)
        doubts = [
            *(f"holds the number {each}" for each in self.columns if _NUMBER.fullmatch(each)),
            *(f"comes after {quoted(row.cells[0])}" for row in self.titles if _names_ids(row)),
            *([f"comes before {quoted(below.cells[0])}"] if below and _names_ids(below) else []),
        ]
        if doubts:
            raise BadData(
                f"line {self.header_line} of {self._name} may not be its header, since it "
                f"{doubts[0]}.",
                "Add a header that names each column, or name the ids' with --id.",
            )

    def index_of(self, column: str) -> int:
        wanted = column.strip().lower()
        if wanted and wanted in self.columns:
            return self.columns.index(wanted)
        near = get_close_matches(wanted, self.columns, 1)
        raise BadData(
            f"{self._name} has no column {quoted(column)}. Its header, on line {self.header_line}, "
            f"has: {listing(filter(None, self.columns))}."
            + (f" Did you mean {quoted(near[0])}?" if near else "")
        )

    def rows(self) -> Iterator[Row]:
        """Those below the header that are not empty, from the start each time."""
        rows = self._rows(self._layout.separator, is_strict=True)
        below = (row for row in rows if row.line > self.header_line)
        return takewhile(lambda row: not self._layout.ends_at(row), below)

    def _rows(self, separator: str, *, is_strict: bool) -> Iterator[Row]:
        self._file.seek(0)
        line = 1
        # Strict, or `"big" one` would lose its quotes. Space after a closing quote is let through.
        padding = re.compile(rf'(?<=[^"]") +(?={re.escape(separator)}|\r|$)')
        lines = (padding.sub("", text) for text in iter(self._file.readline, ""))
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=is_strict)
        try:
            for raw in reader:
                cells = [cell.strip() for cell in raw]
                if any(cells):
                    width = max(number for number, cell in enumerate(cells, 1) if cell)
                    if is_strict and reader.line_num > line:
                        self._check_quotes(line, raw, separator)
                    yield Row(line, cells, width)
                line = reader.line_num + 1
        except csv.Error as error:
            if is_strict:
                raise BadData(
                    f"line {line} of {self._name} cannot be read: {error}.",
                    "Close its quote, or put the whole cell in quotes and double those inside.",
                ) from None

    def _check_quotes(self, line: int, cells: Sequence[str], separator: str) -> None:
        """A stray quote swallows the rows after it into one cell, and they would be lost."""
        separators = max(self._layout.header.width - 1, 0)
        for cell in cells:
            _, *later_lines = cell.splitlines() or [""]
            if any(text.count(separator) >= separators for text in later_lines if text):
                raise BadData(
                    f"line {line} of {self._name} opens a quote that takes in what looks like "
                    "another row.",
                    "Close the quote, or take the line break out of that cell.",
                )

    def _find_layout(self) -> _Layout:
        declared = self._declared_separator()
        layouts = [self._layout_with(each, declared) for each in declared or _SEPARATORS]
        tables = [each for each in layouts if each and each.header.width > 1]
        if not tables:
            return self._single_column()
        best, *others = sorted(tables, key=self._doubt)
        if others and self._doubt(others[0]) == self._doubt(best):
            first, second = (_SEPARATORS[each.separator] for each in (best, others[0]))
            raise BadData(
                f"{self._name} reads as well with {first} as with {second} between its columns.",
                "Name its first column with --id.",
            )
        return best

    def _declared_separator(self) -> str:
        self._file.seek(0)
        match = _DECLARED_SEPARATOR.fullmatch(self._file.readline(8))
        return match[1] if match else ""

    def _doubt(self, layout: _Layout) -> tuple[int, ...]:
        """A tab is hardly ever typed into a cell, so it wins where all else is equal."""
        unknown = self._named - {cell.lower() for cell in layout.header.cells}
        oddities = len(unknown), len(layout.titles), layout.misfits
        return *oddities, -layout.header.width, layout.separator != "\t"

    def _layout_with(self, separator: str, declared: str) -> _Layout | None:
        rows = islice(self._rows(separator, is_strict=False), bool(declared), None)
        sample = list(islice(rows, _MOST_LINES_ABOVE + _ROWS_SAMPLED))
        unnamed = (row for row in sample[: _MOST_TITLE_LINES + 1] if row.width > 1)
        header = next(filter(self._has_named, sample), None) or next(unnamed, None)
        if header is None:
            return None
        titles, below = sample[: sample.index(header)], sample[sample.index(header) + 1 :]
        if titles and _is_section(titles[-1]):
            below = list(takewhile(lambda row: not _is_section(row), below))
        if (titles or below) and 2 * sum(len(row.cells) > 1 for row in below) < max(len(below), 1):
            return None  # one column, in which a cell or a title happens to hold this character
        misfits = sum(len(row.cells) != len(header.cells) for row in below)
        return _Layout(separator, header, titles, misfits)

    def _single_column(self) -> _Layout:
        sample = list(islice(self._rows(",", is_strict=False), _ROWS_SAMPLED))
        if not sample:
            raise BadData(
                f"{self._name} is empty.", "It needs a header, and a row for each target."
            )
        for number, row in enumerate(sample):
            if row.cells[0].lower() in self._named:
                return _Layout(",", row, sample[:number], 0)
        first, *others = sample
        second = others[0] if others and not self._named else None
        if second and (second.line > first.line + 1 or _names_ids(second)):
            raise BadData(
                f"{self._name} has one column, and {quoted(first.cells[0])} could be its header or "
                "a title.",
                "Name the column with --id.",
            )
        return _Layout(",", first, (), 0)


def _names_ids(row: Row) -> bool:
    return bool(_USUAL_HEADER.fullmatch(row.cells[0]))


def _is_section(row: Row) -> bool:
    return row.width == 1 and row.cells[0].startswith("[") and row.cells[0].endswith("]")
