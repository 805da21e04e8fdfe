"""Puts a download into a directory that also holds the user's files, and earlier results."""

import filecmp
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Protocol

from linkwork.artifacts.catalog import Contents
from linkwork.artifacts.download import merge
from linkwork.artifacts.manifest import Entry
from linkwork.core.errors import BadData
from linkwork.core.text import printable, quoted
from linkwork.operations.get.receipts import Mark, Receipt, Receipts

_DIRECTORY = "directory"  # in place of a stamp, since what it holds may change


class InTheWay(BadData):
    """Its message has a line for each path."""

    has_lines = True


@dataclass
class _Plan:
    remove: set[str] = field(default_factory=set)
    spare: set[str] = field(default_factory=set)  # the user's, and already as they should be
    in_the_way: dict[str, str] = field(default_factory=dict)  # with the reason
    has_immovable: bool = False


class NewContents(Protocol):
    """What is to be in the directory, as against what an earlier download has put there."""

    @property
    def layout(self) -> int | str | None:
        """For the receipt."""

    def version_of(self, shard: int | None, entry: Entry | None) -> str: ...

    def is_earlier(self, path: str, mark: Mark, receipt: Receipt) -> bool:
        """Whether a path that was written before must go, unless it is written anew."""


class Placement:
    """Plans which files a download may write and remove, and then does so.

    `forced` tells the user how to insist, such as "pass force=True."
    """

    def __init__(
        self,
        new: NewContents,
        chosen: Sequence[Contents],
        directory: Path,
        receipts: Receipts,
        *,
        force: bool = False,
        forced: str = "",
    ) -> None:
        self._directory, self._force, self._forced = directory, force, forced
        self._new, self._receipts = new, receipts
        # Each path with its shard and its entry. A directory has no entry.
        self._wanted: dict[str, tuple[int | None, Entry | None]] = {}
        for contents in chosen:
            shard = contents.owner.shard.index if contents.owner.shard else None
            for entry in contents.entries:
                path = contents.mount + entry.path
                self._wanted[path] = shard, None if entry.kind == "dir" else entry
                while (path := path.rpartition("/")[0]) and path not in self._wanted:
                    self._wanted[path] = shard, None

    def check(self) -> None:
        """Refuses before anything is fetched. `place` looks again."""
        with self._receipts.locked():
            self._plan(self._receipts.read(), None)

    def place(self, staging: str | None) -> None:
        """Takes the fetched files out of `staging`, which is None if there are none."""
        if staging is None and not self._receipts.read().marks:
            return
        self._receipts.prepare()
        with self._receipts.locked():
            receipt = self._receipts.read()
            plan = self._plan(receipt, staging)
            marks = {
                p: m for p, m in receipt.marks.items() if not self._new.is_earlier(p, m, receipt)
            }
            if staging:
                marks |= self._new_marks(receipt, plan, staging)
            with self._receipts.replacing(Receipt(self._new.layout, marks)):
                for path in sorted(plan.remove, reverse=True):  # a directory after its contents
                    _remove(f"{self._directory}/{path}")
                for path in plan.spare:
                    os.unlink(f"{staging}/{path}")
                if staging:
                    merge(staging, self._directory)

    def _plan(self, receipt: Receipt, staging: str | None) -> _Plan:
        plan, stamp_at = _Plan(), stamps_in(self._directory)
        for path, mark in receipt.marks.items():
            if path in self._wanted or not self._new.is_earlier(path, mark, receipt):
                continue
            found = stamp_at(path)
            is_file = found is not None and _DIRECTORY not in (found, mark.stamp)
            if (found and found == mark.stamp) or (is_file and self._force):
                plan.remove.add(path)
            elif is_file:
                plan.in_the_way[path] = "would be left over from an earlier result, but is yours"
        for path, (_, entry) in self._wanted.items():
            found = stamp_at(path)
            if found is None or (found == _DIRECTORY and entry is None):
                continue
            is_ours = path in receipt.marks and receipt.marks[path].stamp == found
            if found == _DIRECTORY:
                if is_ours and plan.remove.issuperset(self._within(path)):
                    plan.remove.add(path)
                else:
                    plan.in_the_way[path] = "is a directory, where a file belongs"
                    plan.has_immovable = True
            elif is_ours or self._force:
                if entry is None:  # a file is replaced in one step, but not by a directory
                    plan.remove.add(path)
            elif entry and self._is_same(path, entry, staging):
                plan.spare.add(path)
            else:
                plan.in_the_way[path] = "would be overwritten"
        if plan.in_the_way:
            raise self._refusal(plan)
        return plan

    def _within(self, path: str) -> Iterator[str]:
        for parent, directories, files in os.walk(self._directory / path):
            for name in (*directories, *files):
                yield os.path.relpath(f"{parent}/{name}", self._directory)

    def _is_same(self, path: str, entry: Entry, staging: str | None) -> bool:
        """By size and time and, once they have been fetched, by the bytes."""
        there = self._directory / path
        status = there.lstat()
        if entry.kind == "link":
            return stat.S_ISLNK(status.st_mode) and os.readlink(there) == entry.link_target
        return (
            stat.S_ISREG(status.st_mode)
            and (status.st_size, status.st_mtime_ns) == (entry.size, entry.mtime_ns)
            and (staging is None or filecmp.cmp(there, f"{staging}/{path}", shallow=False))
        )

    def _new_marks(self, receipt: Receipt, plan: _Plan, staging: str) -> dict[str, Mark]:
        marks, stamp_at = {}, stamps_in(self._directory)
        for path, (shard, entry) in self._wanted.items():
            was_made = path in receipt.marks and receipt.marks[path].stamp == _DIRECTORY
            if entry is None and not was_made and stamp_at(path) == _DIRECTORY:
                continue  # the user's own directory
            # As the file system has it, which may round the time.
            stamp = None if path in plan.spare else _stamp(os.lstat(f"{staging}/{path}"))
            marks[path] = Mark(shard, self._new.version_of(shard, entry), stamp)
        return marks

    def _refusal(self, plan: _Plan) -> InTheWay:
        lines = [f"  {quoted(path)} {why}" for path, why in sorted(plan.in_the_way.items())]
        first = "move each directory away, and then " if plan.has_immovable else ""
        return InTheWay(
            "\n".join(
                [
                    f"nothing was changed in {quoted(self._directory)}. These are in the way, and "
                    "were edited or did not come from a download of this target and work:",
                    *lines,
                ]
            ),
            "Move them, or choose another directory."
            + f" To give them up instead, {first}{printable(self._forced)}" * bool(self._forced),
        )


def _stamp(status: os.stat_result) -> str:
    """What changes when a file is edited."""
    if stat.S_ISDIR(status.st_mode):
        return _DIRECTORY
    return f"{status.st_size} {status.st_mtime_ns}"


def stamps_in(directory: Path) -> Callable[[str], str | None]:
    """Gives the stamp of a path. What lies behind a link counts as absent."""
    root = os.path.realpath(directory)

    @cache
    def is_reachable(parent: str) -> bool:
        return os.path.isdir(parent) and os.path.realpath(parent) == parent

    def stamp_at(path: str) -> str | None:
        there = os.path.join(root, path)
        try:
            return _stamp(os.lstat(there)) if is_reachable(os.path.dirname(there)) else None
        except FileNotFoundError:
            return None

    return stamp_at


def _remove(path: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        with suppress(OSError):  # it stays while it holds anything
            os.rmdir(path)
    else:
        os.unlink(path)
