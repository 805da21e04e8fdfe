"""Names what differs between the result that a work has read and the one that is there now."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from linkwork.artifacts.catalog import chosen_in
from linkwork.artifacts.loading import load_results, manifest_of
from linkwork.artifacts.manifest import record_in
from linkwork.artifacts.outputs import digest_of
from linkwork.core.errors import BadData
from linkwork.core.text import listing, printable
from linkwork.ledger.history import replaced_results
from linkwork.model.document import Document, Provenance
from linkwork.model.record import Input, Result
from linkwork.model.wiring import Dependency, Wiring
from linkwork.resolve.definition_changes import label_of
from linkwork.resolve.verdict import Verdict
from linkwork.stores.connect import Stores
from linkwork.stores.encoding import plain


def named_changes(
    made: Provenance, wiring: Wiring, document_of: Callable[[str], Document], stores: Stores
) -> Iterator[Verdict]:
    target = made.identity.target
    was_read = {(read.target, read.work): read for read in made.inputs if not read.is_gather}
    for needed in wiring.dependencies:
        if not (read := was_read.get((needed.target or target, needed.work))):
            label = label_of(Input(needed.target or target, needed.work, None), target)
            yield Verdict("inputs", f"{printable(needed.name)} is now {label}")
            continue
        document, label, reason = document_of(read.target), label_of(read, target), None
        with suppress(BadData):
            if not read.is_met_by(document.require_work(read.work).identity):
                reason = _what_changed(read, needed, document, label, stores)
        if reason:
            yield Verdict("inputs", reason)


def _what_changed(
    read: Input, needed: Dependency, document: Document, label: str, stores: Stores
) -> str | None:
    """Such as "reads.fq of sample changed". None if the difference is not in what it takes."""
    now = document.require_work(read.work)
    history = replaced_results(document, read.work)
    earlier = next((each.work for each in history if each.summary["digest"] == read.digest), None)
    if earlier is None or read.digest is None:
        return f"{label} was replaced"
    # A shard that both results have, in the same place, is the same.
    both = {(r.work, r.attempt) for r in earlier.results} & {
        (r.work, r.attempt) for r in now.results
    }
    sides = [[r for r in w.results if (r.work, r.attempt) not in both] for w in (earlier, now)]
    items = tuple(re.sub(r"\$\{\w+\}", "*", item) for item in needed.items)  # of any matrix value
    old, new = (_files_in(results, items, stores) for results in sides)
    if changed := {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}:
        fate = "changed"
        if changed.isdisjoint(old) or changed.isdisjoint(new):
            fate = "appeared" if changed.isdisjoint(old) else "disappeared"
        return f"{listing(changed)} of {label} {fate}"
    old_metadata, new_metadata = ([_metadata_of(r, stores) for r in results] for results in sides)
    return f"the metadata of {label} changed" if old_metadata != new_metadata else None


def _files_in(results: Sequence[Result], items: Sequence[str], stores: Stores) -> dict[str, str]:
    return {
        contents.mount + entry.label: digest_of([entry], {})
        for contents in (load_results(results, stores, items) if items else ())
        for entry in chosen_in(contents, items).entries
    }


def _metadata_of(result: Result, stores: Stores) -> object:
    if "metadata" in result.record or not result.stored:
        return plain(result.metadata)
    return record_in(manifest_of(result, stores))["metadata"]
