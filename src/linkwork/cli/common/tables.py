"""Rows of text in aligned columns."""

from collections.abc import Sequence
from datetime import UTC, datetime

from linkwork.core.text import duration_text, printable


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def age(moment: datetime | None) -> str:
    return duration_text((datetime.now(UTC) - moment).total_seconds() // 1) if moment else "-"
