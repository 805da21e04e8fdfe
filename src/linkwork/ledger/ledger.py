"""Commits, removes and pins results, by the same rules on every store.

Each operation reads the document, decides, and makes one conditional update. After a conflict
or a lost reply it starts again from the read, which shows whether the update landed.
"""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial
from itertools import chain, islice
from typing import TypeVar

from linkwork.core.errors import BadData, NotFound, Transient, Unavailable
from linkwork.core.log import logger
from linkwork.core.names import record_name, start_of, wildcard
from linkwork.core.text import listing, quoted
from linkwork.ledger.commit import CommitCheck, Outcome
from linkwork.ledger.deployment import DEPLOYMENT_PATH
from linkwork.ledger.document_size import check_document_size
from linkwork.ledger.listings import still_listed
from linkwork.ledger.retirement import Retirer, entry_of, is_path_segment, not_switched
from linkwork.ledger.shard_sets import ShardSet
from linkwork.ledger.skips import skipping
from linkwork.model.attempt import Attempt, RunTag, Shard
from linkwork.model.definition import image_parts
from linkwork.model.document import ALL_WORKS, Document, Provenance, joint_key, lenient_document
from linkwork.model.draft import CurrentByKeys, Draft, Place
from linkwork.model.record import Fields, Input, Record, Result, refuse_newer_format
from linkwork.model.skip import Skip
from linkwork.model.work import Work
from linkwork.stores.change import ABSENT, Change
from linkwork.stores.connect import Stores
from linkwork.stores.ports import NAMES, WHOLE, View

T = TypeVar("T")
PAGE_SIZE = 100
_NEW_DOCUMENT: Fields = {"works": {}, "metadata": {}, "_lw": {"pending": {}, "retired": {}}}
_CONFLICTS_BEFORE_BACKOFF = 50


@dataclass(frozen=True)
class Ticket:
    """The right to commit.

    A write of a ticket that timed out can land after gc has deleted the upload. So each write
    has its own token, and the commit needs the token of the write that was acknowledged.
    """

    draft: Draft
    token: str


class _Conflict(Exception):
    pass


class Ledger:
    def __init__(self, stores: Stores) -> None:
        self.place = Place(stores.objects.bucket, stores.documents.home)
        self.stores = stores
        self._documents = stores.documents
        self._retry = stores.retry

    def now(self) -> datetime:
        return self._retry(self._documents.now)

    def read(self, target: str) -> Document:
        return self._retry(partial(self._read, target))

    def fields_of(self, target: str) -> Fields | None:
        """The document as a scan gives it: not yet checked."""
        return self._retry(partial(self._documents.read, target))

    def read_existing(self, target: str) -> Document:
        document = self.read(target)
        if not document.exists:
            raise self.no_such_target(target)
        return document

    def no_such_target(self, target: str) -> NotFound:
        near = self.ids(target[: len(target) // 2], 10) or self.ids("", 10)
        return NotFound(
            f"there is no target {quoted(target)}.",
            f"Targets include: {listing(near)}. `lw status` lists them all.",
        )

    def ids(self, after: str, limit: int) -> list[str]:
        """The ids among the next `limit` documents after `after`, without the vacant ones."""
        page = map(lenient_document, islice(self.scan(after, NAMES, wanted=limit), limit))
        return [each.target for each in page if not each.is_vacant]

    def scan(
        self, after: str = "", view: View = WHOLE, *, wanted: int = PAGE_SIZE, prefix: str = ""
    ) -> Iterator[Fields]:
        """The documents in order of id. `wanted` is the size of the first page that is fetched."""
        limit = min(wanted, PAGE_SIZE)
        while page := self._retry(partial(self._documents.page, after, limit, view, prefix)):
            for fields in page:
                yield fields
            after = fields["id"]
            # Large documents end a page early, and what the store sent beyond that was wasted.
            limit = min(2 * limit, PAGE_SIZE) if len(page) == limit else len(page) + 1

    def matching(self, pattern: str, view: View = WHOLE) -> Iterator[Fields]:
        """The documents whose ids match the pattern. Those that cannot match are not read."""
        start, matches = start_of(pattern), wildcard(pattern).match
        if matches(start) and (first := self.fields_of(start)):
            yield first
        if "*" in pattern:
            yield from (f for f in self.scan(start, view, prefix=start) if matches(f["id"]))

    def begin(
        self,
        target: str,
        work: str,
        version: str,
        shard: Shard | None = None,
        run: RunTag | None = None,
    ) -> Attempt:
        name = record_name(work, shard.index if shard else None)
        return Attempt(target, name, version, secrets.token_hex(16), self.now(), shard, run)

    def check_writable(self) -> None:
        self._retry(self._documents.check_writable)

    def is_needed(
        self,
        attempt: Attempt,
        inputs: Sequence[Input],
        document: Document,
        is_whole: Callable[[Result], bool],
    ) -> bool:
        """Whether the program has to run. It need not if an earlier try of this run has committed.

        It fails now, and not after hours of work, if the result could not fit into the document.
        """
        draft = Draft(attempt, inputs, (), 0, {})
        check = CommitCheck(document, draft, self.place, attempt.started)
        if not (check.is_already_made and check.predecessor and is_whole(check.predecessor)):
            check_document_size(check)
            return True
        if check.must_stage:  # whoever staged the set's last shard may have died just then
            self._settle(partial(self._switch, draft))
        return False

    def open_ticket(self, draft: Draft) -> Ticket | Outcome:
        """Announces an upload, so that gc can find it if it is never committed.

        If the attempt has already committed or has lost, it gives that outcome and no ticket.
        """
        opened = self._settle(partial(self._open_ticket, draft))
        return self._settle(partial(self._switch, draft)) if opened is Outcome.STAGED else opened

    def _open_ticket(self, draft: Draft) -> Ticket | Outcome:
        attempt, check = draft.attempt, self._check(draft)
        if outcome := check.outcome:
            return outcome
        if attempt.id in check.document.retired:
            raise _collected(attempt)
        check_document_size(check)
        self._documents.ensure(attempt.target, _NEW_DOCUMENT)
        ticket = Ticket(draft, secrets.token_hex(8))
        entry = entry_of(attempt, self.place, check.now) | {"token": ticket.token}
        opening = Change(
            {f"_lw.retired.{attempt.id}": ABSENT}, {f"_lw.pending.{attempt.id}": entry}
        )
        if not check.document.deployment and (here := self._documents.deployment()):
            opening |= Change({DEPLOYMENT_PATH: ABSENT}, {DEPLOYMENT_PATH: here})
        self._update_or_conflict(attempt.target, check.unchanged | opening)
        return ticket

    def commit(self, ticket: Ticket, manifest_sha256: str, digest: str | None = None) -> Outcome:
        """Makes the uploaded objects the work's result or, for some shards, stages them."""
        try:
            outcome = self._settle(partial(self._commit, ticket, manifest_sha256, digest))
            if outcome is Outcome.STAGED:
                outcome = self._settle(partial(self._switch, ticket.draft))
        except Unavailable as error:
            remedy = f"{error.remedy} The result may yet appear: see `lw status`."
            raise Unavailable(error.cause, remedy.lstrip()) from None
        if outcome is None:
            raise _collected(ticket.draft.attempt)
        return outcome

    def _commit(self, ticket: Ticket, manifest_sha256: str, digest: str | None) -> Outcome | None:
        attempt, check = ticket.draft.attempt, self._check(ticket.draft)
        outcome = check.outcome
        if outcome in (Outcome.COMMITTED, Outcome.STAGED):
            return outcome
        if outcome or check.token != ticket.token:
            self._abandon(check, ticket)
            return outcome
        record = ticket.draft.record(self.place, manifest_sha256, digest, check.now)
        self._update_or_conflict(attempt.target, check.commit(record))
        return Outcome.STAGED if check.must_stage else Outcome.COMMITTED

    def _abandon(self, check: CommitCheck, ticket: Ticket) -> None:
        """Hands the upload of an attempt that has lost over to gc."""
        attempt = check.attempt
        was_committed = "manifest_sha256" in check.document.retired.get(attempt.id, {})
        # Any other ticket leads gc to the same objects.
        if check.token in (ticket.token, ABSENT) and not was_committed:
            entry = {f"_lw.retired.{attempt.id}": entry_of(attempt, self.place, check.now)}
            retirement = Change({}, entry, [f"_lw.pending.{attempt.id}"])
            self._update_or_conflict(attempt.target, check.unchanged | retirement)

    def _switch(self, draft: Draft) -> Outcome:
        """Makes the draft's set the result, if it is complete.

        It is an update of its own, so that shards that finish together do not conflict.
        """
        check = self._check(draft)
        while change := check.switch():
            self._update_or_conflict(draft.attempt.target, change)
            check = self._check(draft)
        return check.outcome or Outcome.STAGED

    def reuse(self, draft: Draft, records: Sequence[Record], replaces: Work | None) -> bool:
        """Makes stored shards part of the draft's result: all of it, or the start of its set.

        False if one is no longer on offer, or if `replaces` is no longer what is there.
        """
        return self._settle(partial(self._reuse, draft, records, replaces))

    def _reuse(self, draft: Draft, records: Sequence[Record], replaces: Work | None) -> bool:
        check, shard = self._check(draft), draft.attempt.shard
        present, first = check.current, records[0]
        stamps = ("run", "group", "started")
        if present and all(present.oldest.record.get(name) == first.get(name) for name in stamps):
            return True  # the reply to an earlier try was lost
        if check.outcome or (present and present.identity) != (replaces and replaces.identity):
            return False
        attempts = [record["attempt"] for record in records]
        listed = still_listed(check.document, check.work, attempts, is_restore=draft.is_pinned)
        if listed is None:
            return False
        is_whole = len(records) == (shard.count if shard else 1)
        if change := check.place_stored(records) if is_whole else check.stage_stored(records):
            self._update_or_conflict(draft.attempt.target, listed | change)
        return True

    def note_current(self, note: CurrentByKeys | Skip) -> None:
        """Writes its present recipe and inputs into a result or a skip that they leave as it is."""
        document = self.read(note.target)
        if isinstance(note, Skip):
            if document.skip_of(note.work):
                self.skip(note)
            return
        work = document.work(note.work)
        if work is None or work.identity != note.result or len(work.results) != len(note.keys):
            return
        pairs = list(zip(work.results, note.keys, strict=True))
        # The keys leave the image out, so a note may add to what a record says of it, but no more.
        image, own = image_parts(note.recipe), image_parts(work.newest.recipe)
        agrees = own == image or (not work.is_accepted and own.items() < image.items())
        if agrees and all(result.key == key for result, key in pairs):
            self.update(note.target, _with_true_keys(document, work, note))
        elif (
            work.is_accepted
            and image_parts(Provenance.of(work).recipe) == image
            and all(key in result.keys for result, key in pairs)
        ):
            self.accept(document, note)

    def accept(self, seen: Document, note: CurrentByKeys) -> bool:
        """Lets the result that the caller saw count for these keys too. False if it is gone."""
        names = [result.work for result in seen.require_work(note.work).results]
        accepted = [{"key": key} for key in note.keys]
        accepted[0] |= note.fields
        fields = {
            f"works.{name}.accepted": each for name, each in zip(names, accepted, strict=True)
        }
        return self.update(note.target, not_switched(seen, names) | Change({}, fields))

    def skip(self, skip: Skip) -> None:
        """Marks a work as skipped, unless its result has been pinned or put meanwhile."""
        self._settle(partial(self._skip, skip))

    def _skip(self, skip: Skip) -> None:
        document = self._read(skip.target)
        if not document.exists:
            self._documents.ensure(skip.target, _NEW_DOCUMENT)
        if change := skipping(document, skip, self.place, self._documents.now()):
            self._update_or_conflict(skip.target, change)

    def remove(self, seen: Document, work: str | None, *, pruned_by: str | None = None) -> None:
        """Removes a work, or all, as the caller saw them, and retires their objects."""
        self._settle(
            partial(self._remove, seen, work, {"pruned_by": pruned_by} if pruned_by else {})
        )

    def _remove(self, seen: Document, only: str | None, marks: Fields) -> None:
        document, now = self._read(seen.target), self._documents.now()
        retirer = Retirer(document, self.place, now)
        change = retirer.staged(ShardSet.all_in(document, only), lambda _: True)
        if only is None:
            change |= Change({}, {f"_lw.removed.{ALL_WORKS}": {"since": now}})
        for work in seen.record_names if only is None else [only]:
            if names := document.record_names.get(work):
                _check_removable(seen, document, names)
                current = Work.of(work, document.readable_results(work))
                tombstone = _tombstone(document, work, current) | marks | {"since": now}
                note = {f"_lw.removed.{work}": tombstone}
                change |= retirer.records(names) | Change({}, note)
                change |= retirer.into_history(current, withdrawn=True, released=now)
                change |= retirer.release(work)
            elif work not in seen.record_names and (document.checkpoints or document.logs):
                # The time of the removal ends its checkpoints, and frees its failures' logs.
                change |= Change({}, {f"_lw.removed.{work}.since": now})
        for work in filter(is_path_segment, document.skipped):
            if only in (None, work):
                change |= Change({}, unset=[f"_lw.skipped.{work}"]) | retirer.release(work)
        if change.set or change.unset:
            self._update_or_conflict(seen.target, change)

    def pin(self, work: Work, *, is_pinned: bool) -> None:
        """Pins the result that the caller saw, or lets it go."""
        target = work.newest.target
        names = [result.work for result in work.results]
        _check_addressable(names)
        paths = [f"works.{name}.pinned" for name in names]
        # The status stands in for a plain record, which has no attempt to prove it there.
        proof = "attempt" if work.newest.stored else "status"
        expect = {f"works.{r.work}.{proof}": r.record.get(proof, ABSENT) for r in work.results}
        first = work.results[0]  # its start tells this result from a later one that keeps it
        expect[f"works.{first.work}.started"] = first.record.get("started", ABSENT)
        pins = dict.fromkeys(paths, True)
        change = Change(expect, pins) if is_pinned else Change(expect, unset=paths)
        if not self.update(target, change):
            raise _overtaken(work.name, "pinned" if is_pinned else "changed")

    def note_origin(
        self, work: Work, sheet: str | None, paths: Sequence[Mapping[str, str]] = ()
    ) -> None:
        """Records a source's sheet, if any, and each shard's paths. After a new put, nothing."""
        names = [result.work for result in work.results if result.stored]
        fields: Fields = {f"works.{name}.sheet": sheet for name in names}
        for name, own in zip(names, paths, strict=False):
            fields[f"works.{name}.paths"] = [*map(list, own.items())]
        expect = {f"works.{each.work}.attempt": each.attempt for each in work.results}
        values = {path: value for path, value in fields.items() if value}
        if names:
            self.update(work.newest.target, Change(expect, values, [*fields.keys() - values]))

    def set_field(self, target: str, name: str, value: object) -> None:
        """Sets a field of the user's own. None removes it."""
        if value is None:
            self.update(target, Change({}, unset=[name]))
        else:
            self.upsert(target, Change({}, {name: value}))

    # For the other modules of this package

    def update(self, target: str, change: Change) -> bool:
        """False if the document is missing, or is not as the change expects."""
        return self._retry(partial(self._documents.update, target, change))

    def upsert(self, target: str, change: Change) -> None:
        """An unconditional change, which creates the document if it is missing."""
        self._retry(partial(self._documents.ensure, target, _NEW_DOCUMENT))
        self.update(target, change)

    def _check(self, draft: Draft) -> CommitCheck:
        document = self._read(draft.attempt.target)
        return CommitCheck(document, draft, self.place, self._documents.now())

    def _read(self, target: str) -> Document:
        return Document(target, self._documents.read(target))

    def _update_or_conflict(self, target: str, change: Change) -> None:
        applied = self._documents.update(target, change)
        logger().debug(
            f"{'updated' if applied else 'met a conflict on'} target {quoted(target)}: "
            f"{listing(islice(chain(change.set, change.unset), 20))}"
        )
        if not applied:
            raise _Conflict

    def _settle(self, operation: Callable[[], T]) -> T:
        """Repeats an operation, which begins with a read, until its update meets no conflict."""

        def until_no_conflict() -> T:
            for _ in range(_CONFLICTS_BEFORE_BACKOFF):
                try:
                    return operation()
                except _Conflict:
                    continue
            raise Transient("the target's document keeps changing")

        return self._retry(until_no_conflict)


def _with_true_keys(document: Document, work: Work, note: CurrentByKeys) -> Change:
    names = [result.work for result in work.results]
    fields = {f"works.{name}.{k}": value for name in names for k, value in note.fields.items()}
    outdated = [f"works.{name}.{k}" for name in names for k in ("accepted", "gathered")]
    return not_switched(document, names) | Change({}, unset=outdated) | Change({}, fields)


def _check_removable(seen: Document, document: Document, names: Sequence[str]) -> None:
    for name in names:
        refuse_newer_format(seen.target, name, document.records[name])
        _check_addressable([name])
        if not_switched(document, [name]) != not_switched(seen, [name]):
            raise _overtaken(name, "removed")


def _check_addressable(names: Sequence[str]) -> None:
    for name in names:
        if not is_path_segment(name):
            raise BadData(f"the work {quoted(name)} has . or $ in its name.", "Remove it by hand.")


def _tombstone(document: Document, name: str, work: Work | None) -> Fields:
    """What `lw rm` notes of a work. Nothing has read an incomplete one, so an older note stays."""
    if work is None or work.incomplete_reason:
        older = document.tombstone_of(name)
        return older.fields if older else {}
    keys = [each.keys[-1] if work.is_accepted else each.key for each in work.results if each.keys]
    known = [key for key in keys if key]
    is_sharded = bool(work.shard_count)
    key = joint_key(known, is_sharded=is_sharded) if len(known) == len(work.results) else None
    return replace(Provenance.of(work), key=key).fields


def _overtaken(work: str, verb: str) -> Unavailable:
    return Unavailable(
        f"work {quoted(work)} got a new result just now, so nothing was {verb}.",
        "Run the command again.",
    )


def _collected(attempt: Attempt) -> Unavailable:
    return Unavailable(
        f"the upload of work {quoted(attempt.work)} lost its ticket to `lw gc`, so it was not "
        "committed.",
        "Run the step again, and give gc a --grace longer than any upload.",
    )
