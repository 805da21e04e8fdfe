"""What `lw get` or `lw export` has put into a directory: a receipt for each target and work."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from linkwork.artifacts.manifest import is_safe_path
from linkwork.core.errors import BadData
from linkwork.core.names import Key, parse_target, parse_work
from linkwork.core.text import quoted

RECEIPTS = ".lw-got"


class Mark(NamedTuple):
    """One path of a result."""

    shard: int | None
    result: str
    stamp: str | None  # None: it was there already, so it is not ours to change


@dataclass(frozen=True)
class Receipt:
    layout: int | str | None = None  # the number of shards or, of an export, a hash of the whole
    marks: dict[str, Mark] = field(default_factory=dict)


class Receipts:
    def __init__(self, directory: Path, target: str, work: str) -> None:
        """`directory` holds the receipts of all targets and works."""
        self._directory, self._names = directory, {"target": target, "work": work}
        digest = hashlib.sha256(json.dumps([target, work]).encode()).hexdigest()
        self._file = self._directory / f"{digest[:32]}.json"

    @staticmethod
    def keys_in(directory: Path) -> Iterator[Key]:
        """The targets and works that have a receipt there."""
        for file in directory.glob("*.json"):
            with suppress(OSError, ValueError, TypeError, KeyError):
                fields = json.loads(file.read_bytes())
                yield parse_target(str(fields["target"])), parse_work(fields["work"])

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)

    def prepare(self) -> None:
        if not self._directory.is_dir():
            self._directory.mkdir(parents=True, exist_ok=True)
            (self._directory / ".gitignore").write_text("*\n")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other downloads out of the directory. Before the first, there is none to fear."""
        if self._directory.is_symlink() or self._directory.is_file():
            raise BadData(f"{quoted(self._directory)} is not a directory.", "Move it away.")
        if not self._directory.exists():
            yield
            return
        lock = os.open(self._directory / "lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        try:
            with suppress(OSError):  # some file systems have no locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
        finally:
            os.close(lock)

    def read(self) -> Receipt:
        """A damaged one claims nothing."""
        try:
            fields = json.loads(self._file.read_bytes())
            marks = {path: Mark(*mark) for path, mark in fields["paths"].items()}
            if all(is_safe_path(p) and isinstance(m.shard, int | None) for p, m in marks.items()):
                return Receipt(fields["shard_count"], marks)
        except (FileNotFoundError, ValueError, TypeError, KeyError, AttributeError):
            pass
        return Receipt()

    @contextmanager
    def replacing(self, receipt: Receipt) -> Iterator[None]:
        """It is written first, so that a full disk changes nothing, and counts only afterwards."""
        draft = self._file.with_suffix(".new")
        fields = self._names | {"shard_count": receipt.layout, "paths": receipt.marks}
        draft.unlink(missing_ok=True)
        with draft.open("x") as file:
            file.write(json.dumps(fields))
        yield
        draft.replace(self._file)
