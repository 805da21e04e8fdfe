"""The rows that have left a sheet since it was last imported."""

from collections.abc import Container
from pathlib import Path, PurePath

from linkwork.results.document import lenient_document
from linkwork.results.ledger import Ledger
from linkwork.results.work import Work
from linkwork.stores.ports import View

_AT_THE_TOP_OF_A_PROJECT = ("linkwork.yaml", ".git")


def name_of_sheet(path: Path) -> str:
    """The same from any directory and, within a project, in any checkout of it."""
    path = path.parent.resolve() / path.name
    for top in path.parents:
        if any((top / mark).exists() for mark in _AT_THE_TOP_OF_A_PROJECT):
            return str(path.relative_to(top))
    return str(path)


def departed_from(sheet: str, work: str, targets: Container[str], ledger: Ledger) -> list[str]:
    """The targets to which the sheet gave the work, and that are not among its `targets` now.

    A sheet of the same file name that gave one of these its row is this one, from before a move.
    """
    names, absent = {sheet}, []
    for fields in ledger.scan(view=View("work", work)):
        present = Work.of(work, lenient_document(fields).readable_results(work))
        if present and present.sheet and PurePath(present.sheet).name == PurePath(sheet).name:
            if fields["id"] in targets:
                names.add(present.sheet)
            else:
                absent.append((fields["id"], present.sheet))
    return [target for target, name in absent if name in names]


def let_go(target: str, work: str, ledger: Ledger, *, prunes: bool) -> bool:
    """Removes the source, or only makes its sheet forget it. Returns whether it was removed."""
    document = ledger.read(target)
    if not (present := document.work(work)):
        return False
    if prunes and not present.is_pinned:
        ledger.remove(document, work)
        return True
    ledger.note_sheet(present, None)
    return False
