"""Brings one `DIR/<target>/<work>/` in line with a result, file by file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from linkwork.artifacts.catalog import Contents, Delivery
from linkwork.artifacts.download import download
from linkwork.artifacts.loading import load_results
from linkwork.artifacts.manifest import Entry
from linkwork.artifacts.outputs import digest_of
from linkwork.core.names import Key, key_segment, short_hash
from linkwork.core.progress import Progress
from linkwork.core.text import quoted
from linkwork.model.work import Work
from linkwork.operations.get.placement import Placement, stamps_in
from linkwork.operations.get.receipts import Mark, Receipt, Receipts
from linkwork.stores.connect import Stores

RECEIPTS = ".lw-export"


class Folder:
    """Until `aim_at` is called, it is to be empty of all that an export has written."""

    def __init__(self, root: Path, key: Key) -> None:
        self._directory = root / key_segment(key[0]) / key[1]
        self._receipts = Receipts(root / RECEIPTS, *key)
        self.layout: str | None = None
        self._paths: set[str] = set()  # all that it is to hold
        self._changed: list[Contents] = []

    def aim_at(self, work: Work, shard_directories: Sequence[str], stores: Stores) -> bool:
        """Finds what must be copied. False if the folder holds this result already."""
        identity, receipt = work.identity, self._receipts.read()
        self.layout = short_hash(identity.mark, shard_directories)
        stamp_at = stamps_in(self._directory)
        intact = {
            p: m.result for p, m in receipt.marks.items() if m.stamp and m.stamp == stamp_at(p)
        }
        if receipt.layout == self.layout and len(intact) == len(receipt.marks):
            return False
        for contents, mount in zip(
            load_results(work.results, stores), shard_directories, strict=True
        ):
            if contents.absent:
                raise contents.owner.missing(f"{quoted(contents.absent[0])} is missing")
            entries = contents.entries
            self._paths |= {mount + entry.path for entry in entries} | {mount[:-1] * bool(entries)}
            new = [e for e in entries if intact.get(mount + e.path) != self.version_of(None, e)]
            self._changed.append(replace(contents, entries=new, moved_to=mount))
        return bool(receipt.marks) or any(each.entries for each in self._changed)

    def version_of(self, shard: int | None, entry: Entry | None) -> str:
        return digest_of([entry], {})[:32] if entry and entry.kind != "dir" else ""

    def is_earlier(self, path: str, mark: Mark, receipt: Receipt) -> bool:
        return path not in self._paths

    def check(self) -> None:
        self._placement().check()

    def update(self, stores: Stores, progress: Progress) -> int:
        """Gives the number of files that it has copied."""
        placement, entries = self._placement(), [e for c in self._changed for e in c.entries]
        if entries:
            deliveries = [*map(Delivery, self._changed)]
            download(deliveries, self._directory, stores, progress, place=placement.place)
        else:
            placement.place(None)
        if self.layout is None:
            self._receipts.discard()
            with suppress(OSError):  # they stay while they hold anything
                self._directory.rmdir()
                self._directory.parent.rmdir()
        return sum(entry.kind == "file" for entry in entries)

    def _placement(self) -> Placement:
        return Placement(self, self._changed, self._directory, self._receipts)
