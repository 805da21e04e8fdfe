"""The embedded store's documents and journal, in one SQLite file."""

import os
import sqlite3
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from linkwork.core.errors import BadConfig, BadData, Transient, Unavailable
from linkwork.core.linux import allocate
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.model.record import Fields
from linkwork.stores.change import Change
from linkwork.stores.encoding import DOCUMENT_BYTES, Encoded, decode, encode
from linkwork.stores.ports import ACTIVE_STAGES, JOURNAL_KEEPS_SECONDS, LAST_CHARACTER, WHOLE, View

_SCHEMA = """
CREATE TABLE IF NOT EXISTS targets (id TEXT PRIMARY KEY, document BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS journal (
    attempt TEXT PRIMARY KEY, target TEXT, stage TEXT, heartbeat REAL, row BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS journal_by_target ON journal (target);
CREATE INDEX IF NOT EXISTS journal_by_heartbeat ON journal (heartbeat);
"""
_MIB = 2**20
_SMALLEST_USEFUL = 16 * 1024


class Reserve:
    """Disk space that is held back, since even removing a result is a write."""

    def __init__(self, database_file: Path) -> None:
        self._database_file = database_file
        self._file = database_file.with_name("reserve")

    def release(self) -> None:
        with suppress(OSError):
            self._file.unlink()

    def refill(self) -> None:
        """Holds back enough for SQLite to copy the largest document, or what the disk has left."""
        with suppress(OSError), self._file.open("ab") as file:
            largest_document = min(self._database_file.stat().st_size, DOCUMENT_BYTES)
            size = (largest_document // _MIB + 2) * _MIB
            while size > max(file.tell(), _SMALLEST_USEFUL):
                with suppress(OSError):
                    return allocate(file.fileno(), size)
                size //= 2


def make_store_directory(directory: Path) -> None:
    """Creates the directory if needed, for its owner only: it may hold copies of private files."""
    is_default = directory.name == ".linkwork"  # it appears by itself, often in a repository
    if not directory.is_dir():
        directory.mkdir(0o700, parents=True, exist_ok=True)
        if is_default:
            (directory / ".gitignore").write_text("*\n")
    elif is_default:
        mode = stat.S_IMODE(directory.stat().st_mode)
        is_shared_with_its_group = mode & (stat.S_IWGRP | stat.S_ISGID)
        if unwanted := mode & (0o007 if is_shared_with_its_group else 0o077):
            with suppress(OSError):  # it is someone else's, or its file system has no modes
                directory.chmod(mode & ~unwanted)


class LocalDatabase:
    def __init__(self, directory: Path, timeout: float, *, frees_space: bool = False) -> None:
        self.directory = directory
        self._file = directory / "linkwork.sqlite"
        self._timeout = timeout
        self._reserve, self._frees_space = Reserve(self._file), frees_space

    def query(self, statement: str, *values: object) -> list[Any]:
        with self.reading(statement, *values) as found:
            return list(found)

    @contextmanager
    def reading(self, statement: str, *values: object) -> Iterator[Iterator[Any]]:
        """The first column of each row. Reading never creates the store."""
        if not self._file.exists():
            yield iter(())
            return
        logger().debug(f"reading the embedded store: {statement}")
        with self._connection() as connection, closing(connection.cursor()) as cursor:
            yield (row[0] for row in cursor.execute(statement, values))

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        make_store_directory(self.directory)
        if self._frees_space:
            self._reserve.release()
        try:
            with self._connection() as connection, connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._reserve.refill()

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        name = f"the embedded store {quoted(self._file)}"
        try:
            opened = sqlite3.connect(self._file, timeout=self._timeout, isolation_level=None)
            with closing(opened) as connection:
                connection.executescript(_SCHEMA)
                yield connection
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY")):
                raise BadConfig(f"cannot write to {name}: {error}.", "Check LW_LOCAL.") from None
            if error.sqlite_errorname in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):  # or over quota
                raise Unavailable(
                    f"cannot write to {name}: {error}.",
                    "Free some space on its disk, as with `lw rm` and then `lw gc --grace 0 "
                    "--delete`.",
                ) from None
            raise Transient(f"{name} is unavailable: {error}") from None
        except sqlite3.DatabaseError as error:
            raise BadData(
                f"{name} is damaged: {error}.", "Restore it, or check LW_LOCAL."
            ) from None


def _now() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)  # all that BSON keeps


class LocalDocuments:
    # A copy of the directory holds its own objects, so unlike a collection it needs no other name.
    home = "local.targets"

    def __init__(self, database: LocalDatabase) -> None:
        self._database = database

    def deployment(self) -> Fields | None:
        return None  # a copy of the directory has its own objects

    def now(self) -> datetime:
        return _now()

    def check_writable(self) -> None:
        directory = self._database.directory
        nearest = next(path for path in (directory, *directory.parents) if os.path.exists(path))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise BadConfig(f"{quoted(nearest)} is not a writable directory.", "Check LW_LOCAL.")

    def read(self, target: str) -> Fields | None:
        found = self._database.query("SELECT document FROM targets WHERE id = ?", target)
        return decode(found[0]) if found else None

    def page(
        self, after: str, limit: int, view: View = WHOLE, prefix: str = ""
    ) -> Sequence[Fields]:
        statement = "SELECT document FROM targets WHERE id > ? AND id < ? ORDER BY id LIMIT ?"
        with self._database.reading(statement, after, prefix + LAST_CHARACTER, limit) as found:
            return Encoded.page_of(found)

    def ensure(self, target: str, initial: Fields) -> None:
        data = encode({"id": target, **initial})
        with self._database.transaction() as connection:
            connection.execute("INSERT OR IGNORE INTO targets VALUES (?, ?)", (target, data))

    def update(self, target: str, change: Change) -> bool:
        with self._database.transaction() as connection:
            statement = "SELECT document FROM targets WHERE id = ?"
            row = connection.execute(statement, (target,)).fetchone()
            if row is None or not change.apply_to(fields := decode(row[0])):
                return False
            data = encode(fields)
            if len(data) > DOCUMENT_BYTES:
                raise BadData(
                    f"the document of {quoted(target)} would pass 16 MiB.", "Remove works."
                )
            connection.execute("UPDATE targets SET document = ? WHERE id = ?", (data, target))
            return True


class LocalJournal:
    def __init__(self, database: LocalDatabase) -> None:
        self._database = database

    def save(self, attempt: str, row: Fields) -> None:
        with self._database.transaction() as connection:
            statement = "SELECT row FROM journal WHERE attempt = ?"
            earlier = connection.execute(statement, (attempt,)).fetchone()
            merged = (decode(earlier[0]) if earlier else {}) | row | {"heartbeat": _now()}
            connection.execute(
                "INSERT OR REPLACE INTO journal VALUES (?, ?, ?, ?, ?)",
                (attempt, merged["target"], merged["stage"], time.time(), encode(merged)),
            )
            expired = time.time() - JOURNAL_KEEPS_SECONDS
            connection.execute("DELETE FROM journal WHERE heartbeat < ?", (expired,))

    def rows(self, target: str) -> Sequence[Fields]:
        found = self._database.query("SELECT row FROM journal WHERE target = ?", target)
        return Encoded(sorted(found, key=lambda data: decode(data)["started"]))

    def latest_rows(self, targets: Sequence[str]) -> list[Fields]:
        statement = f"SELECT row FROM journal WHERE target IN ({','.join('?' * len(targets))})"
        last: dict[tuple[str, str], Fields] = {}
        active = []
        with self._database.reading(statement, *targets) as found:
            for row in map(decode, found):
                key = row["target"], row["work"]
                if row["started"] >= last.get(key, row)["started"]:
                    last[key] = row
                if row["stage"] in ACTIVE_STAGES:
                    active.append(row)
        return list({row["attempt"]: row for row in (*last.values(), *active)}.values())

    def unfinished_targets(self, after: str, limit: int) -> list[str]:
        return self._database.query(
            "SELECT DISTINCT target FROM journal WHERE target > ? AND stage != 'succeeded' "
            "ORDER BY target LIMIT ?",
            after,
            limit,
        )
