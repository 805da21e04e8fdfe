"""A work's replaced results. They are entries of `_lw.retired`, so they last until gc."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from linkwork.core.errors import BadData, NotFound
from linkwork.core.names import joint_hash, record_name
from linkwork.core.text import listing, quoted
from linkwork.model.attempt import Shard
from linkwork.model.document import Document
from linkwork.model.record import SUCCEEDED, Fields, Record, Result, Stored, field
from linkwork.model.work import Work

SHOWN_DIGITS = 12
_Entries = dict[str, Record]  # by attempt


@dataclass(frozen=True)
class HistoryEntry:
    """A complete result of a work, now or earlier."""

    id: str
    summary: Record
    replaced: datetime | None  # None: it is the current one
    work: Work


def _summary_of(work: Work) -> Fields:
    return {
        "work": work.name,
        "version": work.newest.version,
        "updated": work.updated,
        "bytes": work.size,
        "digest": work.digest,
        "shard_count": work.shard_count,
    }


def history_fields(work: Work, only: str | None = None) -> dict[str, Fields]:
    """What each of the work's records takes along to `_lw.retired`, to be part of the history."""
    fields: dict[str, Fields] = {}
    for result in () if work.incomplete_reason else work.results:
        if result.stored and only in (None, result.work):
            fields[result.work] = {
                "result": work.identity.attempt,
                "manifest_sha256": result.stored.manifest_sha256,
                **({} if fields else {"summary": _summary_of(work)}),
                # A result without a digest has no copy of its record in its manifest.
                **({} if result.digest else {"record": result.record}),
            }
    return fields


def unfinished_entry(document: Document, work: Work, name: str) -> str | None:
    """The id under which the shard `name` belongs in the history, if its result is partly there.

    That happens when the shards of a complete result are replaced one at a time.
    """
    for id, entries in _grouped(document).items():
        summary = _summary_in(entries)
        is_alike = (summary.get("work"), summary.get("shard_count")) == (
            work.name,
            work.shard_count,
        )
        names = {entry.get("work") for entry in entries.values()}
        shard = document.result(name)
        if is_alike and name not in names and shard and shard.updated:
            with suppress(TypeError):
                if shard.updated <= summary["updated"]:
                    return id
    return None


def replaced_results(document: Document) -> dict[str, list[HistoryEntry]]:
    """For each work, its earlier results that gc has not begun to delete, newest first."""
    history = defaultdict(list)
    for id, entries in _grouped(document).items():
        with suppress(TypeError, KeyError):  # an entry is missing, or was edited
            past = _history_entry(document.target, id, entries)
            history[past.work.name].append(past)
    for listed in history.values():
        listed.sort(key=lambda each: (each.replaced, each.work.newest.started), reverse=True)
    return history


def history_of(document: Document, name: str) -> list[HistoryEntry]:
    current = Work.of(name, document.readable_results(name))
    earlier = replaced_results(document).get(name, [])
    if not earlier and name not in document.record_names:
        raise document.no_such_work(name)
    if current and current.identity.attempt and not current.incomplete_reason:
        return [
            HistoryEntry(current.identity.attempt, _summary_of(current), None, current),
            *earlier,
        ]
    return earlier


def find_in_history(document: Document, name: str, id: str) -> HistoryEntry:
    """The result with this id, or with an id that starts like this."""
    history = history_of(document, name)
    found = [each for each in history if id and each.id.startswith(id.lower())]
    if len(found) > 1:
        raise BadData(
            f"more than one id starts with {quoted(id)}: {_ids(found)}.", "Type more of it."
        )
    if not found:
        raise NotFound(
            f"work {quoted(name)} on target {quoted(document.target)} has no result {quoted(id)}: "
            "`lw gc` may have taken it.",
            f"`lw history` lists: {_ids(history)}.",
        )
    return found[0]


def _ids(history: Sequence[HistoryEntry]) -> str:
    return listing(each.id[:SHOWN_DIGITS] for each in history)


def _grouped(document: Document) -> dict[str, _Entries]:
    groups: dict[str, _Entries] = defaultdict(dict)
    for attempt, entry in document.retired.items():
        if isinstance(entry, Mapping) and isinstance(entry.get("result"), str):
            groups[entry["result"]][attempt] = entry
    return groups


def _summary_in(entries: _Entries) -> Record:
    summaries = (entry.get("summary") for entry in entries.values())
    return next((summary for summary in summaries if isinstance(summary, dict)), {})


def _history_entry(target: str, id: str, entries: _Entries) -> HistoryEntry:
    summary = _summary_in(entries)
    name, count = field(summary, "work", str), int(summary["shard_count"] or 0)
    attempts = {entry["work"]: attempt for attempt, entry in entries.items()}
    results = []
    for index in range(count or 1):
        shard = Shard(index, count) if count else None
        own_name = record_name(name, shard.index if shard else None)
        entry = entries[attempts[own_name]]
        stored = Stored(
            attempt=attempts[own_name],
            started=field(summary, "updated", datetime),
            size=0,  # the summary has the whole work's
            **{n: field(entry, n, str) for n in ("prefix", "bucket", "home", "manifest_sha256")},
        )
        record = entry.get("record") or {"status": SUCCEEDED}
        results.append(Result(target, own_name, record, (), stored, shard=shard))
    if count and joint_hash(str(result.attempt) for result in results) != id:
        raise KeyError(id)
    replaced = max(field(entry, "since", datetime) for entry in entries.values())
    return HistoryEntry(id, summary, replaced, Work(name, results[0], tuple(results)))
