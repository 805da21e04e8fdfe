"""Who lists an attempt's objects: the present result, a staged set, or a result in the history.

An attempt is added to a list only by an update that proves that it is still on another. So once
no list has it, none ever will, and gc can delete its objects without a lock.
"""

from collections.abc import Container, Mapping, Sequence

from linkwork.core.errors import BadData
from linkwork.core.text import quoted
from linkwork.ledger.history import entries_of
from linkwork.ledger.shard_sets import ShardSet
from linkwork.model.document import Document
from linkwork.stores.change import Change


def listed_attempts(document: Document, unlisting: Container[str] = ()) -> set[str]:
    """Every attempt that is listed, but for those that only the results `unlisting` list."""
    records = [record for record in document.records.values() if isinstance(record, Mapping)]
    records += [member.record for each in ShardSet.all_in(document) for member in each.members]
    listed = {str(record.get(name)) for record in records for name in ("attempt", "prefix")}
    for id, entry in document.history.items():
        if id not in unlisting:
            listed.update(attempts_in(document, id, entry))
    return listed


def attempts_in(document: Document, id: str, entry: object) -> list[str]:
    attempts = entry.get("attempts") if isinstance(entry, Mapping) else None
    if not isinstance(attempts, list):
        raise BadData(
            f"the entry {quoted(id)} in _lw.history of target {quoted(document.target)} "
            "is damaged.",
            "Mend or remove it.",
        )
    return [*map(str, attempts)]


def still_listed(
    document: Document, work: str, attempts: Sequence[str], *, is_restore: bool
) -> Change | None:
    """The condition that each attempt is still listed, or None if one is not.

    Only a restore may take what `--force` or `lw rm` has withdrawn.
    """
    proofs: dict[str | None, tuple[str, object]] = {}
    for attempt, entry in document.retired.items() if is_restore else ():
        if isinstance(entry, Mapping) and "result" in entry:  # the history of formats 1 and 2
            proofs[attempt] = f"_lw.retired.{attempt}.result", entry["result"]
    for id, entry in entries_of(document, work).items():
        if is_restore or "withdrawn" not in entry:
            proof = f"_lw.history.{id}.token", entry.get("token")
            proofs |= dict.fromkeys(attempts_in(document, id, entry), proof)
    for shard_set in ShardSet.all_in(document, work):
        proof = f"{shard_set.path}.token", shard_set.fields.get("token")
        proofs |= dict.fromkeys((member.attempt for member in shard_set.members), proof)
    for result in document.readable_results(work):
        proofs[result.attempt] = f"works.{result.work}.attempt", result.attempt
    if not proofs.keys() >= set(attempts):
        return None
    return Change(dict(proofs[attempt] for attempt in attempts))
