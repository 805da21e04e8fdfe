"""What the key `sources` of a pipeline file says."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class NamedFiles:
    """`genome@lambda: data/genome.fa`, which stands for an `lw put`."""

    target: str
    work: str
    paths: tuple[str, ...]
    line: int


@dataclass(frozen=True)
class SheetColumns:
    """What the columns of a sheet are for: the options of `lw import`."""

    id: str | None = None
    files: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()  # they tell the rows of one id apart
    kept: tuple[str, ...] | None = None  # None: all

    @property
    def named(self) -> list[str]:
        return [*self.files, *self.rows, *(self.kept or ()), *filter(None, [self.id])]


@dataclass(frozen=True)
class NamedSheet:
    """`sample: {sheet: samples.csv}`, which stands for an `lw import`."""

    work: str
    path: Path
    columns: SheetColumns
    line: int
    keys_used: tuple[tuple[str, int], ...] = ()  # by the works, each with a line that does


NamedSource = NamedFiles | NamedSheet
