"""Finds and reads the logs that attempts have kept in the bucket.

A log is cut into segments of 1 MiB, of which the first and the last ten are kept. A step may not
delete, so segment 0 has an object of its own, and the others overwrite ten objects in turn. Each
object starts with a line that holds the number of its segment. Where a step may not overwrite
either, as on GCS, each later copy of `<key>` is `<key>.<serial>`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Literal

from linkwork.core.errors import BadData, MissingObject, NotFound
from linkwork.core.names import record_name, split_record_name
from linkwork.core.text import listing, quoted, size_text
from linkwork.ledger.attempt_entries import (
    LOG_FOLDER,
    LaterSuccesses,
    committed_results,
    entries_in,
)
from linkwork.ledger.history import SHOWN_DIGITS, replaced_results
from linkwork.model.document import Document
from linkwork.model.record import Record, Result
from linkwork.stores.connect import Stores
from linkwork.stores.ports import Listed

SEGMENT_BYTES = 2**20
RING = 10  # one more than is shown, since the last is only partly filled
TAIL_BYTES = 9 * SEGMENT_BYTES
STATE_KEY = "state"
RUNNING, ENDED = b"running %d\n", b"ended\n"  # numbered, or a renewal could pass for a retry
SECONDS_BETWEEN_SIGNS_OF_LIFE = 30
_SILENCE_MEANING_LOST = timedelta(seconds=4 * SECONDS_BETWEEN_SIGNS_OF_LIFE)


def key_of(segment: int) -> str:
    return str(segment and 1 + (segment - 1) % RING)


@dataclass(frozen=True)
class LoggedAttempt:
    """An attempt that may have a log."""

    id: str
    name: str  # that of its record
    prefix: str
    started: datetime
    entry: Record | None = None  # None: it succeeded

    @property
    def shard(self) -> int | None:
        return split_record_name(self.name)[1]

    @property
    def has_failed(self) -> bool:
        return self.entry is not None and "error" in self.entry


def _logged(result: Result) -> Iterator[LoggedAttempt]:
    if stored := result.stored:
        yield LoggedAttempt(stored.attempt, result.work, stored.prefix, stored.started)


def _attempts_of(document: Document, work: str) -> list[LoggedAttempt]:
    """Oldest first."""
    found = {
        entry.id: LoggedAttempt(entry.id, entry.name, entry.prefix, entry.started, entry.fields)
        for entry in entries_in(document, "logs")
        if entry.work == work
    }
    results = chain.from_iterable(map(_logged, committed_results(document, work)))
    return sorted((found | {each.id: each for each in results}).values(), key=lambda a: a.started)


def latest_attempt(
    document: Document, work: str, shard: int | None, now: datetime
) -> LoggedAttempt | None:
    """The attempt whose log the user most likely wants: among shards, one that has failed."""
    if shard is None:
        shard = first_failed_shard(document, work, now)
    last = {each.name: each for each in _attempts_of(document, work)}
    if shard is not None:
        return last.get(record_name(work, shard))
    successes = LaterSuccesses(document, now)
    return max(last.values(), key=lambda a: (_is_open(a, successes), a.started), default=None)


def require_attempt(
    document: Document, work: str, shard: int | None, now: datetime
) -> LoggedAttempt:
    if attempt := latest_attempt(document, work, shard, now):
        return attempt
    subject = f"work {quoted(work)} on target {quoted(document.target)}"
    if latest_attempt(document, work, None, now):
        raise NotFound(f"{subject} has no attempt of a shard {shard}.", "Check --shard.")
    known = {*document.record_names, *(entry.work for entry in entries_in(document, "logs"))}
    raise NotFound(
        f"{subject} has no attempt with a kept log.",
        f"The target has: {listing(sorted(known))}. Outside a pipeline file, a step needs "
        "LW_KEEP_LOGS=true.",
    )


def first_failed_shard(document: Document, work: str, now: datetime) -> int | None:
    last, successes = (
        {a.shard: a for a in _attempts_of(document, work)},
        LaterSuccesses(document, now),
    )
    failed = (index for index, a in last.items() if a.has_failed and _is_open(a, successes))
    return min((index for index in failed if index is not None), default=None)


def _is_open(attempt: LoggedAttempt, successes: LaterSuccesses) -> bool:
    return attempt.entry is not None and not successes.have_overtaken(attempt.name, attempt.started)


def named_attempt(document: Document, work: str, shard: int | None, id: str) -> LoggedAttempt:
    """The attempt whose id starts with `id`, or that of such a result in `lw history`."""
    known = {each.id: [each] for each in _attempts_of(document, work)}
    current = document.work(work)
    history = [(each.id, each.work) for each in replaced_results(document, work)]
    for whole, made in history + ([(str(current.identity.attempt), current)] if current else []):
        known[whole] = list(chain.from_iterable(map(_logged, made.results)))
    found = [key for key in known if id and key.startswith(id.lower()) and known[key]]
    if len(found) != 1:
        raise (BadData if found else NotFound)(
            f"{'more than one' if found else 'no'} attempt of work {quoted(work)} on target "
            f"{quoted(document.target)} starts with {quoted(id)}.",
            f"There are: {listing(key[:SHOWN_DIGITS] for key in found or known)}.",
        )
    for each in known[found[0]]:
        if shard is None or each.name == record_name(work, shard):
            return each
    raise NotFound(f"{quoted(id)} has no shard {shard}.", "Leave out --shard.")


class LogReader:
    """Each call of `news` gives what has been added since the last."""

    def __init__(self, attempt: LoggedAttempt, stores: Stores) -> None:
        self._attempt, self._stores = attempt, stores
        self._prefix = attempt.prefix + LOG_FOLDER
        self._etags: dict[str, str] = {}
        self._position = 0

    def state(self, now: datetime) -> Literal["running", "ended", "lost"]:
        """Ask this before `news`: if it says "ended", that call of `news` gives all the rest."""
        listed = chain.from_iterable(self._stores.pages_of(self._prefix))
        states = (item for item in listed if self._name_of(item) == STATE_KEY)
        state = max(states, key=lambda item: (item.size == len(ENDED), item.modified), default=None)
        entry = self._attempt.entry
        if (state and state.size == len(ENDED)) or self._attempt.has_failed or not (state or entry):
            return "ended"
        last_sign = state.modified if state else (entry or {})["since"]
        return "lost" if now - last_sign > _SILENCE_MEANING_LOST else "running"

    def news(self) -> bytes:
        segments: dict[int, bytes] = {}
        for number, data in self._changed_segments():
            segments[number] = max(data, segments.get(number, b""), key=len)
        if not segments:
            return b""
        last = max(segments)
        tail_start = last * SEGMENT_BYTES + len(segments[last]) - TAIL_BYTES
        pieces = []
        for number, data in sorted(segments.items()):
            start = number * SEGMENT_BYTES
            wanted = max(self._position, start, tail_start if number else 0)
            if fresh := data[wanted - start :]:
                if gap := wanted - self._position:
                    pieces.append(f"\n[lw: {size_text(gap)} of this log were not kept]\n".encode())
                pieces.append(fresh)
                self._position = wanted + len(fresh)
        return b"".join(pieces)

    def _name_of(self, item: Listed) -> str:
        return item.key.removeprefix(self._prefix).partition(".")[0]

    def _changed_segments(self) -> Iterator[tuple[int, bytes]]:
        for item in chain.from_iterable(self._stores.pages_of(self._prefix)):
            if self._name_of(item).isdecimal() and self._etags.get(item.key) != item.etag:
                self._etags[item.key] = item.etag
                try:
                    content = self._stores.retry(partial(self._stores.objects.get, item.key))
                except MissingObject:  # gc has just taken it
                    continue
                number, _, data = content.partition(b"\n")
                if number.isdigit():
                    yield int(number), data
