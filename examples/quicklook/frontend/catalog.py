"""All visits: those of the source, and those that `lw put` has added."""

import hashlib
import heapq
import json
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import linkwork
from frontend import records
from frontend.sources import Filter, Source, Visit, rank
from frontend.sources.headers import as_date

FINGERPRINT = "source_fingerprint"  # in the metadata of a `raw` that came from the source


class Files(NamedTuple):
    paths: list[str]
    fingerprint: str


class Catalog:
    def __init__(self, store: linkwork.Store, source: Source | None) -> None:
        self._store, self._source = store, source

    def visits(self, wanted: Filter, start: int, count: int) -> list[Visit]:
        rows = records.table(self._store, "raw")
        put = {name: _visit(row) for name, row in rows.items() if FINGERPRINT not in row}
        own = sorted(filter(wanted.admits, put.values()), key=rank)
        if not self._source:
            return own[start : start + count]
        with closing(self._source.visits(wanted)) as found:
            merged = heapq.merge(own, (each for each in found if each.id not in put), key=rank)
            return list(islice(merged, start, start + count))

    def unlinked_files(self, visit: str, raw: linkwork.Result | None) -> Files | None:
        """The source's files, unless `raw` already holds them, is pinned or came from `lw put`."""
        if not self._source or (raw and (raw.pinned or not is_from_source(raw))):
            return None
        stamps = dict(sorted(self._source.files(visit).items()))
        files = Files(list(stamps), hashlib.sha256(json.dumps(stamps).encode()).hexdigest())
        return files if stamps and not holds(raw, files) else None

    def link(self, visit: str, files: Files) -> None:
        self._store.put(visit, "raw", files.paths, metadata={FINGERPRINT: files.fingerprint})


def is_from_source(raw: linkwork.Result) -> bool:
    return FINGERPRINT in raw.metadata


def holds(raw: linkwork.Result | None, files: Files) -> bool:
    return raw is not None and raw.metadata.get(FINGERPRINT) == files.fingerprint


def _visit(row: dict[str, Any]) -> Visit:
    kind = row.get("data_type")
    return Visit(row["target"], as_date(row.get("date")), None if kind is None else str(kind))
