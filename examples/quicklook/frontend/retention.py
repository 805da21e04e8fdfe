"""Drops the tiles of the visits that were opened longest ago."""

import time

import linkwork
from frontend import records
from frontend.catalog import is_from_source
from frontend.jobs import JobBoard
from frontend.pipeline import is_pyramid

_OPENED = "quicklook_opened"


class Retention:
    def __init__(self, store: linkwork.Store, board: JobBoard, keep: int) -> None:
        self._store, self._board, self._keep = store, board, keep

    def note_opened(self, visit: str) -> None:
        self._store.set_field(visit, _OPENED, time.time())

    def drop_oldest(self) -> None:
        # A visit that an earlier release opened last has that time in a work.
        rows = records.table(self._store, "opened")
        opened = {visit: row["at"] for visit, row in rows.items() if "at" in row}
        opened |= self._store.fields(_OPENED)
        merged = records.table(self._store, "merge")
        tiled = {
            visit: opened.get(visit) or self._made_at(visit)
            for visit, row in merged.items()
            if is_pyramid(row)
        }
        if len(tiled) <= self._keep:
            return
        oldest_kept = sorted(tiled.values())[-self._keep]
        # Visits that failed have no tiles, but they do have files and pieces.
        for visit, moment in (opened | tiled).items():
            if moment < oldest_kept and not self._is_in_use(visit, oldest_kept):
                self._drop(visit)

    def _made_at(self, visit: str) -> float:
        merged = records.result(self._store, visit, "merge")
        return merged.updated.timestamp() if merged and merged.updated else 0

    def _is_in_use(self, visit: str, since: float) -> bool:
        """Asked at the last moment, since the tables may take a while to read."""
        opened, job = self._store.field(visit, _OPENED), self._board.of(visit)
        return bool((opened and opened >= since) or (job and job.is_active))

    def _drop(self, visit: str) -> None:
        if raw := records.result(self._store, visit, "raw"):  # or they could never be made again
            linked = ["raw"] if is_from_source(raw) and not raw.pinned else []
            records.remove(self._store, visit, ["merge", "generate", *linked, "job", "opened"])
            self._board.forget(visit)
            self._store.set_field(visit, _OPENED, None)
