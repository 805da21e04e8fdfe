"""One work's metadata on many targets: as rows, and as CSV that a spreadsheet will not run."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from linkwork.core.errors import BadData, NotFound
from linkwork.core.log import logger
from linkwork.core.text import counted, listing, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.document import Document
from linkwork.model.record import Fields
from linkwork.model.wiring import Variables
from linkwork.model.work import Work
from linkwork.resolve.currency import Currency
from linkwork.resolve.worked_out import WorkedOut
from linkwork.status.overview import Expectations
from linkwork.status.states import State, state_by
from linkwork.stores.encoding import plain
from linkwork.stores.ports import WHOLE, View

HOW_TO_CHECK_RECIPES = (
    "Run this beside linkwork.yaml, or name the pipeline file with -f or the templates' namespace "
    "with -n."
)
_TARGETS_JUDGED_TOGETHER = 1000
_STARTS_A_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_SIGNS = re.compile(r"[-+][-+/]*")  # a strand or a genotype: there is nothing to compute or call


class Row(NamedTuple):
    target: str
    shard: int | None
    matrix: Variables
    metadata: Fields
    state: State | None  # None: it was not judged


def is_recipe_unchecked(work: Work, expectations: Expectations) -> bool:
    """Whether an edit to its definition would go unnoticed. A pinned result is current anyway."""
    return bool(work.newest.recipe) and not work.is_pinned and work.name not in (expectations or ())


def _is_left_over(work: Work, document: Document, expectations: Expectations) -> bool:
    """Whether it was made of a row that has since left its sheet."""
    expected = (expectations or {}).get(work.name)
    sources = expected.sources if expected else () if work.is_source else document.removed
    return not work.is_pinned and any(map(document.pruned_by, sources))


def rows_of(
    name: str,
    pattern: str,
    ledger: Ledger,
    expectations: Expectations,
    warn: Callable[[str], object] | None = None,
    *,
    judges: bool = True,
) -> Iterator[Row]:
    """A row for each target and shard. Without `judges`, rows have no state and are quicker."""
    warn = warn or logger().warning
    pruned: list[str] = []
    left_out, has_rows, has_unchecked = [], False, False
    shared = WorkedOut()
    for number, fields in enumerate(
        ledger.matching(pattern, WHOLE if judges else View("work", name))
    ):
        if number % _TARGETS_JUDGED_TOGETHER == 0:  # it remembers each of its verdicts
            worked_out = WorkedOut(shared.surveys, shared.groups)
            currency = Currency(ledger, expectations, worked_out=worked_out, is_scan=True)
        target = fields["id"]
        try:
            currency.documents.add(Document(target, fields))
            work = currency.document(target).work(name)
            if work and _is_left_over(work, currency.document(target), expectations):
                pruned.append(target)
                continue
            state = None
            if judges and work and not work.incomplete_reason:
                state = state_by(currency.why_out_of_date(target, name))
        except BadData:
            left_out.append(target)
            continue
        if work and work.incomplete_reason:
            left_out.append(target)
        elif work:
            has_rows = True
            has_unchecked |= state == "current" and is_recipe_unchecked(work, expectations)
            for result in work.results:
                index = result.shard.index if result.shard else None
                yield Row(target, index, result.matrix, plain(result.metadata), state)
    if has_unchecked:
        warn(f"the recipe of {quoted(name)} was not checked. {HOW_TO_CHECK_RECIPES}")
    if pruned:
        warn(f"left out the targets whose rows were pruned: {listing(pruned)}")
    if left_out:
        warn(
            f"left out {counted(len(left_out), 'target')} on which {quoted(name)} is incomplete or "
            f"unreadable: {listing(left_out)}"
        )
    if not has_rows:
        which = "" if pattern == "*" else f" that matches {quoted(pattern)}"
        raise NotFound(
            f"no target{which} has a complete work {quoted(name)}.",
            "`lw status` lists what there is.",
        )


class Columns:
    """The table's columns, learnt from its rows.

    A key whose name is taken gets a prefix, so the metadata key `shard` becomes `metadata.shard`.
    """

    def __init__(self) -> None:
        self._matrix: dict[str, None] = {}
        self._metadata: dict[str, None] = {}

    def learn(self, row: Row) -> None:
        self._matrix |= dict.fromkeys(row.matrix)
        self._metadata |= dict.fromkeys(row.metadata)

    @property
    def names(self) -> list[str]:
        names = dict.fromkeys(["target", "shard"])
        for origin, keys in (("matrix", self._matrix), ("metadata", self._metadata)):
            for key in keys:
                name = key
                while name in names or name == "state":
                    name = f"{origin}.{name}"
                names[name] = None
        return [*names, "state"]

    def values(self, row: Row) -> list[object]:
        matrix, metadata = map(row.matrix.get, self._matrix), map(row.metadata.get, self._metadata)
        return [row.target, row.shard, *matrix, *metadata, row.state]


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
