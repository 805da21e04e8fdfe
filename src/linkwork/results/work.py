"""A result as its record describes it, and the work that one or more results make up."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, TypeVar

from linkwork.core.errors import BadData
from linkwork.core.model import (
    FORMAT,
    SUCCEEDED,
    Input,
    Recipe,
    Shard,
    Variables,
)
from linkwork.core.text import iso_time, quoted

T = TypeVar("T")
Record = Mapping[str, Any]
_LONG_AGO = datetime.min.replace(tzinfo=UTC)


@dataclass(frozen=True)
class Stored:
    """What format 1 says about a result, beyond a plain record."""

    attempt: str
    started: datetime
    prefix: str
    bucket: str
    home: str
    size: int
    manifest_sha256: str


@dataclass(frozen=True)
class Result:
    target: str
    work: str
    record: Record
    artifacts: tuple[str, ...]
    stored: Stored | None = None  # None: a plain record
    inputs: tuple[Input, ...] = ()
    shard: Shard | None = None
    digest: str | None = None
    recipe: Recipe | None = None

    @property
    def version(self) -> str | None:
        version = self.record.get("version")
        return None if version is None else str(version)

    @property
    def updated(self) -> datetime | None:
        updated = self.record.get("updated")
        return updated if isinstance(updated, datetime) else None

    @property
    def started(self) -> datetime:
        return self.stored.started if self.stored else self.updated or _LONG_AGO

    @property
    def attempt(self) -> str | None:
        return self.stored.attempt if self.stored else None

    @property
    def matrix(self) -> Variables:
        values: Variables = self.record.get("matrix", {}) if self.stored else {}
        return values

    @property
    def metadata(self) -> Record:
        metadata = self.record.get("metadata")
        return metadata if isinstance(metadata, Mapping) else {}

    def began_after(self, started: datetime, attempt: str, now: datetime) -> bool:
        if self.stored is None or self.record.get("status") != SUCCEEDED:
            return False
        # A start in the future comes from a wrong clock, and would block the work until then.
        return (self.started, self.stored.attempt) > (started, attempt) and self.started <= now


@dataclass(frozen=True)
class Work:
    """One result, or the results of all shards in order of index."""

    name: str
    newest: Result
    results: tuple[Result, ...]

    @classmethod
    def of(cls, name: str, results: Sequence[Result]) -> "Work | None":
        if not results:
            return None
        newest = max(results, key=lambda result: result.started)
        if not newest.shard:
            return cls(name, newest, (newest,))
        count = newest.shard.count
        shards = {r.shard.index: r for r in results if r.shard and r.shard.count == count}
        return cls(name, newest, tuple(shards[index] for index in sorted(shards)))

    @cached_property
    def oldest(self) -> Result:
        return min(self.results, key=lambda result: result.started)

    @property
    def shard_count(self) -> int | None:
        return self.newest.shard.count if self.newest.shard else None

    @property
    def size(self) -> int | None:
        sizes = [result.stored.size for result in self.results if result.stored]
        return sum(sizes) if sizes else None

    @property
    def updated(self) -> datetime | None:
        return max((result.updated for result in self.results if result.updated), default=None)

    @property
    def is_pinned(self) -> bool:
        return all(r.record.get("pinned") is True for r in self.results) and not self.shortfall

    @property
    def is_source(self) -> bool:
        """Whether it is surely one. Each program's record that has a digest has its usage too."""
        result = self.newest
        is_sure = result.record.get("format") == FORMAT or "run" not in result.record
        return bool(result.digest) and is_sure and may_be_source(result.record)

    @property
    def sheet(self) -> str | None:
        """The one whose row gave its target this work."""
        sheet = self.newest.record.get("sheet")
        return sheet if isinstance(sheet, str) else None

    @cached_property
    def shortfall(self) -> str | None:
        """Why the work is not complete, or None if it is."""
        for result in self.results:
            if result.record.get("status") != SUCCEEDED:
                return f"has the status {quoted(result.record.get('status'))}"
        if self.shard_count is None:
            return None
        if len(self.results) < self.shard_count:
            return f"has {len(self.results)} of its {self.shard_count} shards"
        if len({(result.version, frozenset(result.inputs)) for result in self.results}) > 1:
            return "has shards that differ in version or inputs"
        if any(result.recipe != self.newest.recipe for result in self.results):
            return "has shards that differ in their recipe"
        return None

    @cached_property
    def digest(self) -> str | None:
        digests = [
            result.digest + (json.dumps(result.matrix, sort_keys=True) if result.matrix else "")
            for result in self.results
            if result.digest
        ]
        if self.shortfall or len(digests) < len(self.results):
            return None
        return joint_hash(digests) if self.shard_count else digests[0]

    @cached_property
    def identity(self) -> Input:
        """What tells this result of the work from any other, and its digest."""
        target, attempt = self.newest.target, self.newest.attempt
        if attempt is None:
            updated = self.newest.record.get("updated")
            stamp = iso_time(updated) if isinstance(updated, datetime) else str(updated)
            return Input(target, self.name, None, None if updated is None else stamp)
        if self.shard_count:
            attempt = joint_hash(str(result.attempt) for result in self.results)
        return Input(target, self.name, attempt, digest=self.digest)

    def as_input_of(self, recipe: Recipe | None) -> Input:
        """What a dependant records. Without a recipe, any new result here makes it stale."""
        return self.identity if recipe else replace(self.identity, digest=None)

    @cached_property
    def inputs(self) -> list[Input]:
        """What it read, apart from an earlier result of its own."""
        own = (self.newest.target, self.name)
        inputs = dict.fromkeys(read for result in self.results for read in result.inputs)
        return [read for read in inputs if read.members or (read.target, read.work) != own]


def joint_hash(parts: Iterable[str]) -> str:
    return hashlib.sha256(",".join(parts).encode()).hexdigest()


def refuse_newer_format(target: str, name: str, record: object) -> None:
    written_in = record.get("format") if isinstance(record, Mapping) else None
    if isinstance(written_in, int | float) and written_in > 1 and not _is_known(record):
        raise BadData(
            f"work {quoted(name)} on target {quoted(target)} is stored in format {written_in}, "
            "with features that this Linkwork does not know. Upgrade Linkwork."
        )


def _is_known(record: Any) -> bool:
    """Format 2 is format 1 with the features that it lists."""
    has_links = (record["format"], record.get("features")) == (2, ["links"])
    return record["format"] in (1, FORMAT) or has_links


def may_be_source(record: Record) -> bool:
    """Before format 3 no record said so, and one that shows no sign of a program counts as one."""
    if record.get("format") == FORMAT:
        return record.get("source") is True
    return not any(map(record.get, ("usage", "recipe", "inputs", "gathered", "shard")))


def parse_result(target: str, name: str, record: object) -> Result:
    try:
        return _parse_result(target, name, record)
    except TypeError as error:
        raise BadData(
            f"the record of work {quoted(name)} on target {quoted(target)} is damaged: "
            f"{error}. Mend it, or remove it with `lw rm`."
        ) from None


def _parse_result(target: str, name: str, record: object) -> Result:
    if not isinstance(record, Mapping):
        raise TypeError("it is not an object")
    refuse_newer_format(target, name, record)
    artifacts = record.get("artifacts") or []
    if not isinstance(artifacts, list) or not all(isinstance(item, str) for item in artifacts):
        raise TypeError('"artifacts" is not a list of names')
    if "format" not in record:
        return Result(target, name, record, tuple(artifacts))
    if not _is_known(record):
        raise TypeError(f'"format" is not a number from 1 to {FORMAT}')
    if "matrix" in record and not all(
        isinstance(value, str) for value in field(record, "matrix", dict).values()
    ):
        raise TypeError('"matrix" holds something other than text')
    stored = Stored(
        attempt=field(record, "attempt", str),
        started=field(record, "started", datetime),
        prefix=field(record, "prefix", str),
        bucket=field(record, "bucket", str),
        home=field(record, "home", str),
        size=whole_number(record, "bytes"),
        manifest_sha256=field(record, "manifest_sha256", str),
    )
    shard = _parse_shard(name, record["shard"]) if "shard" in record else None
    digest, recipe = optional(record, "digest", str), optional(record, "recipe", dict)
    return Result(
        target, name, record, tuple(artifacts), stored, parse_inputs(record), shard, digest, recipe
    )


def parse_inputs(record: Record) -> tuple[Input, ...]:
    inputs = [
        Input(
            field(item, "target", str),
            field(item, "work", str),
            optional(item, "attempt", str),
            optional(item, "updated", str),
            optional(item, "digest", str),
        )
        for item in field(record, "inputs", list)
    ]
    for item in optional(record, "gathered", list) or ():
        pattern, work, digest = (field(item, name, str) for name in ("pattern", "work", "digest"))
        count, sources = whole_number(item, "count"), optional(item, "sources", list) or ()
        inputs.append(Input(pattern, work, digest, members=count, sources=(*map(str, sources),)))
    return tuple(inputs)


def inputs_as_fields(inputs: Sequence[Input]) -> dict[str, Any]:
    """Gathers stand apart, since each of the other inputs names one result."""
    gathered = [
        {"work": read.work, "pattern": read.target, "count": read.members, "digest": read.attempt}
        | ({"sources": list(read.sources)} if read.sources else {})
        for read in inputs
        if read.members
    ]
    single = [input_fields(read) for read in inputs if not read.members]
    return {"inputs": single} | ({"gathered": gathered} if gathered else {})


def input_fields(read: Input) -> dict[str, Any]:
    fields = {"target": read.target, "work": read.work, "attempt": read.attempt}
    if read.attempt is None:
        fields["updated"] = read.updated
    return fields | ({"digest": read.digest} if read.digest else {})


def _parse_shard(name: str, fields: object) -> Shard:
    shard = Shard(whole_number(fields, "index"), whole_number(fields, "count"))
    if not (0 <= shard.index < shard.count and name.endswith(f"-{shard.index}")):
        raise TypeError('"shard" does not fit its name')
    return shard


def whole_number(record: object, name: str) -> int:
    # MongoDB's shells write whole numbers back as doubles.
    value = record.get(name) if isinstance(record, dict) else None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return field(record, name, int)


def field(record: object, name: str, kind: type[T]) -> T:
    value = record.get(name) if isinstance(record, dict) else None
    if not isinstance(value, kind):
        raise TypeError(f'"{name}" is missing or of the wrong type')
    return value


def optional(record: Record, name: str, kind: type[T]) -> T | None:
    return None if record.get(name) is None else field(record, name, kind)
