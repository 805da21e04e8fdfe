"""`_lw.skipped`: marks a work as skipped, and hides its result in the history."""

from datetime import datetime

from linkwork.ledger.retirement import Retirer, not_switched, unchanged
from linkwork.model.document import Document
from linkwork.model.draft import Place
from linkwork.model.record import refuse_newer_format
from linkwork.model.skip import Skip
from linkwork.model.work import Work
from linkwork.stores.change import Change


def skipping(document: Document, skip: Skip, place: Place, now: datetime) -> Change | None:
    """None if a pin or a source has come since the skip was planned."""
    names = document.record_names.get(skip.work, [])
    for name in names:
        refuse_newer_format(document.target, name, document.records[name])
    present = Work.of(skip.work, document.readable_results(skip.work))
    if present and (present.is_pinned or present.is_source):
        return None
    retirer, earlier = Retirer(document, place, now), document.skipped.get(skip.work)
    hidden = earlier.get("hides") if isinstance(earlier, dict) else None
    if present and not present.incomplete_reason:
        hidden = present.identity.attempt
    mark = {f"_lw.skipped.{skip.work}": skip.fields | {"hides": hidden, "since": now}}
    return (
        not_switched(document, [skip.work, f"{skip.work}-0"])
        | unchanged(document, names[:1], "pinned")
        | retirer.records(names)
        | retirer.into_history(present)
        | Change({}, mark)
    )


def hidden_results(document: Document) -> set[str]:
    """Their ids in the history. gc spares them, since a change of a condition brings them back."""
    marks = (each for each in document.skipped.values() if isinstance(each, dict))
    return {str(mark.get("hides")) for mark in marks}
