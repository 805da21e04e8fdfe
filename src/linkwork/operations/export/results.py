"""Chooses the results of an export, and refuses it before anything is changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from linkwork.core.errors import NotFound, NotReady
from linkwork.core.log import logger
from linkwork.core.names import Key, wildcard
from linkwork.core.progress import Progress
from linkwork.core.text import counted, listing, printable, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.document import Document
from linkwork.model.work import Work
from linkwork.operations.export.folder import RECEIPTS, Folder
from linkwork.operations.export.shard_names import shard_directories
from linkwork.operations.get.placement import InTheWay
from linkwork.operations.get.receipts import Receipts
from linkwork.resolve.currency import Currency
from linkwork.status.overview import Expectations
from linkwork.status.table import HOW_TO_CHECK_RECIPES, is_recipe_unchecked
from linkwork.stores.connect import Stores

_MOST_TOLD = 20


class StaleResults(NotReady):
    has_lines = True


@dataclass
class Export:
    """Without `works`, it takes the pipeline's or, without a pipeline, all but sources."""

    root: Path
    works: Sequence[str]
    pattern: str
    expectations: Expectations
    stores: Stores
    _missing: list[str] = field(default_factory=list)
    _left_out: set[str] = field(default_factory=set)
    _made: set[str] = field(default_factory=set)  # the works that it takes anywhere
    _seen: set[str] = field(default_factory=set)  # the works that any target has, or skips

    def carry_out(self, progress: Progress, *, takes_stale: bool) -> None:
        ledger, log, expectations = Ledger(self.stores), logger(), self.expectations or {}
        currency = Currency(ledger, self.expectations, is_scan=True)
        taken: set[Key] = set()
        changed: list[Folder] = []
        stale, unchecked = [], set()
        for work in self._results(ledger, currency):
            taken.add(key := (work.newest.target, work.name))
            if verdict := currency.why_out_of_date(*key):
                stale.append(printable(f"  {work.name} on {quoted(key[0])}: {verdict.reason}"))
            elif is_recipe_unchecked(work, expectations):
                unchecked.add(work.name)
            if takes_stale or not stale:
                names = shard_directories(work, expectations, currency, self.stores)
                if (folder := Folder(self.root, key)).aim_at(work, names, self.stores):
                    changed.append(folder)
        self._refuse_nothing(taken)
        if stale and not takes_stale:
            more = [f"  and {len(stale) - _MOST_TOLD:,} more"] * (len(stale) > _MOST_TOLD)
            head = f"nothing was exported, because of {counted(len(stale), 'stale result')}:"
            raise StaleResults(
                "\n".join([head, *stale[:_MOST_TOLD], *more]),
                "Bring them up to date with `lw submit`, or add --stale to take them as they are.",
            )
        earlier = set(Receipts.keys_in(self.root / RECEIPTS)) - taken
        gone = sorted(filter(self._is_gone, earlier))
        folders = [*changed, *(Folder(self.root, key) for key in gone)]
        _refuse_what_is_in_the_way(folders)
        files = sum(folder.update(self.stores, progress) for folder in folders)
        for line in stale[:_MOST_TOLD]:
            log.warning(f"this is stale: {line.strip()}")
        self._tell(gone, unchecked)
        if not self.works and (
            others := {w for _, w in earlier} & self._seen - self._made - {*expectations}
        ):
            log.warning(
                f"it also holds these, which were not brought up to date: {listing(others)}"
            )
        results, copied = counted(len(taken), "result"), counted(files, "file")
        log.info(f"{quoted(self.root)} holds {results}. Copied {copied}.")

    def _results(self, ledger: Ledger, currency: Currency) -> Iterator[Work]:
        expectations = self.expectations or {}
        for fields in ledger.matching(self.pattern):
            currency.documents.add(document := Document(fields["id"], fields))
            target, present = document.target, document.record_names
            self._seen.update(present, document.skipped)
            for name in self.works or [*expectations] or present:
                work, expected = document.work(name), expectations.get(name)
                is_meant = not expected or expected.is_meant_for(target, present)
                if not work or work.incomplete_reason:
                    is_placed = expected and (expected.sources or expected.wiring.target)
                    if is_placed and is_meant and not document.skip_of(name):
                        self._missing.append(f"{name}@{target}")
                elif not (is_meant or work.is_pinned):
                    self._left_out.add(f"{name}@{target}")
                elif self.works or expected or not work.is_source:
                    self._made.add(name)
                    yield work

    def _refuse_nothing(self, taken: set[Key]) -> None:
        """With the wrong store or a typo, it would otherwise empty the directory."""
        among = "" if self.pattern == "*" else f" that matches {quoted(self.pattern)}"
        unknown = set(self.works) - self._seen - set(self.expectations or ())
        if unknown or not taken:
            what = listing(unknown or self.works) if self.works else "any work"
            raise NotFound(
                f"no target{among} has a result of {what}, so nothing was changed.",
                "`lw status` lists what there is.",
            )

    def _is_gone(self, key: Key) -> bool:
        """Whether to remove what an earlier export has written, and this one does not take."""
        target, work = key
        if not wildcard(self.pattern).match(target):
            return False
        if self.works:
            return work in self.works
        # A source, or a work that the file does not define, was asked for by name.
        return work in (self.expectations or ()) or work in self._made or work not in self._seen

    def _tell(self, gone: Sequence[Key], unchecked: set[str]) -> None:
        log = logger()
        if unchecked:
            log.warning(
                f"the recipe of {listing(unchecked)} was not checked. {HOW_TO_CHECK_RECIPES}"
            )
        if self._missing:
            log.warning(f"these have no result to export: {listing(self._missing)}")
        if self._left_out:
            log.info(f"left out old results that no longer apply: {listing(self._left_out)}")
        if gone:
            log.info(f"removed what it held of: {listing(f'{w}@{t}' for t, w in gone)}")


def _refuse_what_is_in_the_way(folders: Sequence[Folder]) -> None:
    refusals = []
    for folder in folders:
        try:
            folder.check()
        except InTheWay as refusal:
            refusals.append(refusal)
    if refusals:
        raise InTheWay("\n".join(each.cause for each in refusals), refusals[0].remedy)
