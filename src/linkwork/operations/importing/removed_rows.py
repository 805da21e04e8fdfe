"""The rows that have left a sheet since it was last imported."""

from collections import Counter
from collections.abc import Container
from pathlib import Path

from linkwork.ledger.ledger import Ledger
from linkwork.model.document import lenient_document
from linkwork.model.work import Work
from linkwork.stores.ports import View

_AT_THE_TOP_OF_A_PROJECT = ("linkwork.yaml", ".git")


def name_of_sheet(path: Path) -> str:
    """The same from any directory and, within a project, in any checkout of it."""
    path = path.parent.resolve() / path.name
    for top in path.parents:
        if any((top / mark).exists() for mark in _AT_THE_TOP_OF_A_PROJECT):
            return str(path.relative_to(top))
    return str(path)


def removed_from(sheet: str, work: str, targets: Container[str], ledger: Ledger) -> dict[str, str]:
    """The targets to which the sheet gave the work, and that are not among its `targets` now.

    Each comes with the sheet's name at that time. If at least half of another sheet's rows are
    in this one, that is taken for this one before a move or a new name.
    """
    absent: dict[str, str] = {}
    balance: Counter[str] = Counter()
    for fields in ledger.scan(view=View("work", work)):
        present = Work.of(work, lenient_document(fields).readable_results(work))
        if present and present.sheet:
            balance[present.sheet] += 1 if fields["id"] in targets else -1
            if fields["id"] not in targets:
                absent[fields["id"]] = present.sheet
    return {target: name for target, name in absent.items() if name == sheet or balance[name] >= 0}


def forget_row(target: str, work: str, ledger: Ledger, *, prunes: bool) -> bool:
    """Removes the source, or only makes its sheet forget it. Returns whether it was removed."""
    document = ledger.read(target)
    if not (present := document.work(work)):
        return False
    if prunes and not present.is_pinned:
        ledger.remove(document, work)
        return True
    ledger.note_sheet(present, None)
    return False
