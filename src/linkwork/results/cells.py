"""A table's values as text, and as CSV that a spreadsheet will not run."""

import csv
import io
import json
import re
from collections.abc import Iterable

_STARTS_A_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIGNS = re.compile(r"[-+][-+/]*")  # a strand or a genotype: there is nothing to compute or call


def cell_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def csv_line(values: Iterable[object]) -> str:
    cells, line = [_inert(cell_text(value)) for value in values], io.StringIO()
    # Some spreadsheets also split at these, and what follows could then be a formula.
    may_split = any(";" in cell or "\t" in cell for cell in cells)
    csv.writer(line, quoting=csv.QUOTE_ALL if may_split else csv.QUOTE_MINIMAL).writerow(cells)
    return line.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe for text."""
    is_harmless = _NUMBER.fullmatch(text) or _SIGNS.fullmatch(text)
    return f"'{text}" if _STARTS_A_FORMULA.match(text) and not is_harmless else text
