"""A file on this machine that is to be uploaded, and the check that it does not change."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from linkwork.artifacts.manifest import Entry
from linkwork.artifacts.untrusted import Opener
from linkwork.core.errors import BadData, Failure, as_shortage
from linkwork.core.text import quoted


@dataclass(frozen=True, slots=True)
class Origin:
    """Where the artifact `name` lies on the disk.

    For a step's `d/`, `root` is LW_OUTDIR and `location` is "artifacts/d". Symlinks are followed in
    `root`, but never in `location`, which the program controls.
    """

    root: Path
    location: str
    name: str
    linked_from: str = ""  # the path within the artifact of a link that was followed to here


@dataclass(slots=True)
class LocalFile:
    """A file, directory or symlink as the scan found it."""

    entry: Entry
    origin: Origin
    stamp: int  # changes whenever the file does

    @property
    def location(self) -> str:
        origin = self.origin
        return origin.location + self.entry.path[len(origin.linked_from or origin.name) :]

    @contextmanager
    def opened(self, opener: Opener) -> Iterator[int]:
        """The file's descriptor. The block's end raises BadData if it changed since the scan."""
        with reading(self.entry.path):
            descriptor = opener.open(self.origin.root, self.location)
        try:
            yield descriptor
            self.check_unchanged(descriptor)
        finally:
            os.close(descriptor)

    def check_unchanged(self, descriptor: int) -> None:
        if stamp_of(os.fstat(descriptor)) != self.stamp:
            raise _changed(self.entry.path)

    def read(self, descriptor: int, start: int, length: int) -> bytes:
        try:
            chunk = os.pread(descriptor, length, start)
        except OSError as error:
            self.check_unchanged(descriptor)
            raise _unreadable(self.entry.path, error) from None
        if len(chunk) != length:
            raise _changed(self.entry.path)
        return chunk


def stamp_of(status: os.stat_result) -> int:
    return hash(
        (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    )


@contextmanager
def reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unreadable(path, error) from None


def _unreadable(path: str, error: OSError) -> Failure:
    return as_shortage(error) or BadData(
        f"cannot read {quoted(path)}: {error.strerror}.",
        "Check that it exists, may be read, and stays in place until it is published.",
    )


def _changed(path: str) -> BadData:
    return BadData(
        f"{quoted(path)} changed while it was read.", "Stop what writes to it, and run again."
    )
