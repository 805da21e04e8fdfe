"""The changes that take results out of a document, and leave their objects to gc."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from linkwork.core.names import split_record_name
from linkwork.ledger.history import history_fields, unfinished_entry
from linkwork.ledger.shard_sets import ShardSet
from linkwork.model.attempt import Attempt
from linkwork.model.document import Document
from linkwork.model.draft import Place
from linkwork.model.record import Fields, Record, Result, may_be_source
from linkwork.model.work import Work
from linkwork.stores.change import ABSENT, Change


def entry_of(attempt: Attempt, place: Place, now: datetime) -> Fields:
    """The fields by which gc finds an attempt's objects."""
    return {"work": attempt.work, "prefix": attempt.prefix, **place._asdict(), "since": now}


def unchanged(document: Document, names: Iterable[str], field: str = "attempt") -> Change:
    """The condition that these records, or their absence, are as in the document."""
    expect = {}
    for name in names:
        record = document.records.get(name)
        value = record.get(field, ABSENT) if isinstance(record, Mapping) else ABSENT
        expect[f"works.{name}.{field}"] = value
    return Change(expect)


def is_kept_as_a_source(entry: Record) -> bool:
    """Whether gc must spare this retired entry, since it is a source that has been replaced.

    An entry from before format 3 does not say, and is spared unless it shows signs of a program.
    """
    if "result" not in entry or "released" in entry:
        return False
    if "source" in entry:
        return entry["source"] is True
    record = entry.get("record")
    is_shard = split_record_name(str(entry.get("work")))[1] is not None
    return may_be_source(record) if isinstance(record, Mapping) else not is_shard


def is_path_segment(name: object) -> bool:
    return isinstance(name, str) and name != "" and "." not in name and not name.startswith("$")


@dataclass(frozen=True)
class Retirer:
    """Builds the changes that move records to `_lw.retired`, where gc finds them."""

    document: Document
    place: Place
    now: datetime

    def records(
        self, names: Sequence[str], current: Work | None = None, *, for_good: bool = False
    ) -> Change:
        """Removes records. If they hold all of `current`, that joins the work's history."""
        is_whole = current and {result.work for result in current.results} <= set(names)
        kept = history_fields(current) if current and is_whole else {}
        if for_good and current and may_be_source(current.newest.record):
            kept = {name: fields | {"released": self.now} for name, fields in kept.items()}
        return self._removal(names, kept)

    def shard(self, name: str, current: Work | None) -> Change:
        """Removes one shard. Its result joins the history once its last shard has followed."""
        kept = history_fields(current, name) if current else {}
        if name in kept and current and (earlier := unfinished_entry(self.document, current, name)):
            kept[name] |= {"result": earlier}
            del kept[name]["summary"]
        return self._removal([name] if name in self.document.records else [], kept)

    def release(self, work: str) -> Change:
        """Lets gc have the work's replaced sources, even if the work is put again."""
        expect, released = {}, {}
        for attempt, entry in self.document.retired.items():
            is_ours = isinstance(entry, Mapping) and entry.get("work") == work
            if is_ours and is_kept_as_a_source(entry) and is_path_segment(attempt):
                expect[f"_lw.retired.{attempt}.since"] = entry.get("since", ABSENT)
                released[f"_lw.retired.{attempt}.released"] = self.now
        return Change(expect, released)

    def members(self, shard_set: ShardSet, gone: Sequence[Result]) -> Change:
        entries: Fields = {}
        for member in gone:
            entries |= self.entry(member.work, member.record)
        return shard_set.without(gone) | Change({}, entries)

    def staged(self, sets: Iterable[ShardSet], is_outdated: Callable[[Result], bool]) -> Change:
        change = Change({})
        for shard_set in sets:
            if gone := list(filter(is_outdated, shard_set.members)):
                change |= self.members(shard_set, gone)
        return change

    def entry(self, name: str, record: object, kept: Fields | None = None) -> Fields:
        """The entry of `_lw.retired` for a record. There is none if its objects are not ours."""
        if not isinstance(record, Mapping) or "format" not in record:
            return {}
        if record.get("home") != self.place.home or not is_path_segment(record.get("attempt")):
            return {}
        where = {field: record.get(field) for field in ("prefix", "bucket", "home")}
        entry = {"work": name, **where, "since": self.now, **(kept or {})}
        if kept:  # it joins the history
            entry["source"] = may_be_source(record)
        return {f"_lw.retired.{record['attempt']}": entry}

    def _removal(self, names: Sequence[str], kept: Mapping[str, Fields]) -> Change:
        entries: Fields = {}
        for name in names:
            entries |= self.entry(name, self.document.records[name], kept.get(name))
        paths = [f"{section}.{name}" for name in names for section in ("works", "metadata")]
        return unchanged(self.document, names) | Change({}, entries, paths)
