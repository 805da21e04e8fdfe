"""Refuses a result, before its upload, if the target's document could not hold all its shards.

A rough estimate would not do for a large rerun, whose shards are staged beside the old result until
the last one arrives. Take 10,000 shards with 200 bytes of metadata: 10 MB in `works`, and 5.5 MB
more while a rerun is staged. Counting the new records in full would refuse that rerun, though it
fits. Counting only the difference would let one with 300 bytes run for hours, and then fail.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from linkwork.core.errors import BadData
from linkwork.core.text import counted, quoted, size_text
from linkwork.ledger.commit import CommitCheck
from linkwork.ledger.retirement import is_kept_as_a_source
from linkwork.ledger.shard_sets import own_part
from linkwork.model.record import Record
from linkwork.stores.encoding import DOCUMENT_BYTES, encode

_BOOKKEEPING_BYTES = 4096  # the ticket, `_id` and the fields that a set shares
_SIBLINGS_MEASURED = 8
# The first shard may hold a large summary that the others lack, so assume at most this of them.
_MOST_ASSUMED_OF_OTHERS = 32 * 1024


def check_document_size(check: CommitCheck) -> None:
    document, attempt = check.document, check.attempt
    record = check.draft.record(check.place, "0" * 64, "0" * 64, check.now)
    size = len(encode(document.fields)) + _BOOKKEEPING_BYTES + _growth(check, record)
    if size <= DOCUMENT_BYTES:
        return
    cause = ""
    if attempt.shard:
        cause = f"{counted(attempt.shard.count, 'shard')} like this one cannot fit: "
    cure = "Publish many files as one directory, move metadata into an artifact"
    cure += ", use fewer shards" if attempt.shard else ""
    garbage = len(encode(document.retired)) + len(encode(document.staged))
    if size - garbage <= DOCUMENT_BYTES:
        cure = f"Replaced results take {size_text(garbage)} of it: run `lw gc --delete` on it"
        if any(
            isinstance(e, Mapping) and is_kept_as_a_source(e) for e in document.retired.values()
        ):
            cure += ", with --sources if its replaced sources may go too"
    elif size - garbage - (logs := len(encode(document.logs))) <= DOCUMENT_BYTES:
        cure = (
            f"Failed attempts take {size_text(logs)} of it: `lw rm` the work that failed, and run "
            "`lw gc --delete`"
        )
    raise BadData(
        f"{cause}the document of target {quoted(document.target)} would grow to {size_text(size)}, "
        "past the 16 MiB that all its works share.",
        f"{cure}, or `lw rm` old works and then run `lw gc`.",
    )


def _growth(check: CommitCheck, record: Record) -> int:
    """The most that the document grows, in bytes, until the result has all its shards."""
    shard, current = check.attempt.shard, check.current
    if shard and not check.must_stage:  # it goes straight into `works`
        siblings = [result.record for result in (current.results if current else ())]
        others = [each for each in siblings if each.get("name") != record["name"]]
        old = check.retirer.shard(record["name"], current)
        freed = [each for each in siblings if each.get("name") == record["name"]]
        coming = _size_with_missing_shards(record, others, shard.count - len(others) - 1)
        return coming + len(encode(old.set)) - _size_in_works(freed)

    old = check.retirer.records([result.work for result in check.results], current)
    freed = [result.record for result in check.results]
    change_by_retiring = len(encode(old.set)) - _size_in_works(freed)
    if not shard:
        return _size_in_works([record]) + change_by_retiring
    staged = check.shard_set.members if check.shard_set else []
    others = [member.record for member in staged if member.work != record["name"]]
    missing = shard.count - len(others) - 1
    coming = _size_with_missing_shards(record, others, missing)
    # Staged, a shard lacks the shared fields and the second copy of its metadata.
    while_staged = coming * len(encode(own_part(record))) // _size_in_works([record])
    growth_by_unstaging = _size_in_works(others) - _size([own_part(each) for each in others])
    # The peak is either just before the set moves into `works`, or just after.
    return max(while_staged, coming + growth_by_unstaging + change_by_retiring)


def _size_with_missing_shards(own: Record, siblings: Sequence[Record], missing: int) -> int:
    """The size of this record, plus `missing` times that of the smallest known one."""
    size = _size_in_works([own])
    known = [_size_in_works([each]) for each in siblings[:_SIBLINGS_MEASURED]]
    return size + missing * min(size, *(known or [_MOST_ASSUMED_OF_OTHERS]))


def _size_in_works(records: Sequence[Record]) -> int:
    """A record lies under its name in `works`, and its metadata again in `metadata`."""
    metadata = [record.get("metadata") for record in records]
    return _size(records) + _size(metadata) + 2 * sum(len(str(r.get("name"))) for r in records)


def _size(values: Sequence[Mapping[str, Any] | None]) -> int:
    return len(encode({"": values}))
