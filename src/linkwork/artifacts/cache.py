"""The input cache, which steps on one machine share. If it fails, they download instead.

An entry is one file. It is written under a lock as NAME.part.lw, and renamed once it has passed
its check. Its modification time is that of its last use.
"""

import fcntl
import os
import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from linkwork.core.errors import WrongDigest
from linkwork.core.log import logger
from linkwork.core.settings.stores import CacheSettings
from linkwork.core.text import quoted
from linkwork.stores.retry import until_intact

Sink = Callable[[bytes], None]  # is given one chunk after another
Feed = Callable[[Sink], None]  # sends all its chunks to a sink, from the store or from the cache
# Runs a feed and checks its bytes. If they are wrong, it undoes its writes and raises WrongDigest,
# so that it can be called again with another feed.
Consumer = Callable[[Feed], None]

_ENTRY = re.compile(r"[0-9a-f]{64}(\.part)?\.lw")
_CHUNK_BYTES = 2**20
_LEAST_COUNTED_BYTES = 2**16  # bounds the number of entries, all of which an eviction looks at
_SHARES = 16  # a step claims this fraction of the limit at a time
_SECONDS_FOR_ANOTHER_STEP = 60
_SECONDS_BETWEEN_LOOKS = 0.01
_TICK_NS = 10**7  # by which the times of files can lag behind the clock
_OPEN_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK


class Cache:
    """The cache as one download uses it.

    If it is on the same disk as `destination`, it leaves `download_size` bytes free there.
    """

    def __init__(
        self,
        settings: CacheSettings,
        destination: Path,
        download_size: int,
        check_cancel: Callable[[], None],
    ) -> None:
        self._directory, self._check_cancel = settings.directory, check_cancel
        self._quota = _Quota(settings, destination, download_size)
        self._has_warned = False

    def read_through(self, name: str, size: int, fetch: Feed, consume: Consumer) -> None:
        """Feeds `consume` from the entry `name`. On a miss it uses `fetch`, and keeps a copy."""
        path = self._directory / f"{name}.lw"
        if self._serve(path, size, consume):
            return
        with self._lock_part_file(name) as part_file:
            # Another step may have fetched it while we waited for the lock.
            if part_file is not None and self._serve(path, size, consume):
                return
            if part_file is None or not self._try_write(
                partial(self._quota.claim, part_file, size)
            ):
                until_intact(partial(consume, fetch))
                return
            until_intact(partial(consume, partial(self._copy, fetch, part_file)))
            self._try_write(partial(os.rename, self._directory / f"{name}.part.lw", path))

    def trim(self) -> None:
        """Steps that wrote side by side may together have passed the limit."""
        with suppress(OSError):
            self._quota.trim()

    def _serve(self, path: Path, size: int, consume: Consumer) -> bool:
        """Feeds `consume` from the entry. False if that is missing or damaged."""
        try:
            descriptor = os.open(path, os.O_RDONLY | _OPEN_FLAGS)
        except OSError:
            return False
        try:
            with suppress(OSError):  # it may be another user's
                os.utime(descriptor)
            consume(partial(_read, descriptor, size))
        except WrongDigest:
            logger().debug(f"the cache's {path.name} is damaged")
            with suppress(OSError):
                path.unlink()
            return False
        finally:
            os.close(descriptor)
        return True

    @contextmanager
    def _lock_part_file(self, name: str) -> Iterator[int | None]:
        """NAME.part.lw, locked. None if it cannot be written, or another step holds it too long."""
        path, deadline = (
            self._directory / f"{name}.part.lw",
            time.monotonic() + _SECONDS_FOR_ANOTHER_STEP,
        )
        with ExitStack() as stack:
            part_file = None
            try:
                self._directory.mkdir(parents=True, exist_ok=True)
                while (part_file := _locked(path)) is None and time.monotonic() < deadline:
                    self._check_cancel()
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
            except OSError as error:
                self._warn(error)
            if part_file is not None:
                stack.callback(os.close, part_file)
                stack.callback(_remove_if_same, path, part_file)
            yield part_file

    def _copy(self, fetch: Feed, part_file: int, sink: Sink) -> None:
        position = 0

        def take(chunk: bytes) -> None:
            nonlocal position
            sink(chunk)
            with suppress(OSError):  # a gap fails the check of the next reader
                os.pwrite(part_file, chunk, position)
            position += len(chunk)

        fetch(take)

    def _try_write(self, action: Callable[[], bool | None]) -> bool:
        try:
            return action() is not False
        except OSError as error:
            self._warn(error)
            return False

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger().warning(
                f"the cache in {quoted(self._directory)} cannot be written: {error.strerror}. "
                "Going on without it. Check LW_CACHE_DIR."
            )


def _read(descriptor: int, size: int, sink: Sink) -> None:
    """Stops early at a read error. The consumer then finds that the digest is wrong."""
    while size:
        try:
            chunk = os.read(descriptor, min(size, _CHUNK_BYTES))
        except OSError:
            return
        if not chunk:
            return
        sink(chunk)
        size -= len(chunk)


def _locked(path: Path) -> int | None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | _OPEN_FLAGS, 0o666)
    with ExitStack() as stack:
        stack.callback(os.close, descriptor)
        # Its holder may have renamed or removed it just before letting go.
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), path.lstat()):
                stack.pop_all()
                return descriptor
    return None


def _remove_if_same(path: Path, descriptor: int) -> None:
    with suppress(OSError):
        if os.path.samestat(os.fstat(descriptor), path.lstat()):
            path.unlink()


class _Quota:
    """Keeps the entries within the limit, by evicting those used longest ago."""

    def __init__(self, settings: CacheSettings, destination: Path, download_size: int) -> None:
        self._directory, self._limit = settings.directory, settings.size
        self._destination, self._download_size = destination, download_size
        self._lock = threading.Lock()
        self._began = time.time_ns() - _TICK_NS
        self._claimed, self._is_full, self._has_added = 0, False, False

    def claim(self, part_file: int, size: int) -> bool:
        counted = max(size, _LEAST_COUNTED_BYTES)
        with self._lock:
            if counted > self._claimed and not self._is_full and counted <= self._limit:
                share = max(counted, self._limit // _SHARES)
                self._claimed = min(share, self._evict(share, self._began), self._disk_free())
                self._is_full = counted > self._claimed
            if counted > self._claimed:
                return False
            self._claimed, self._has_added = self._claimed - counted, True
            os.ftruncate(part_file, size)  # so that other steps count it
        return True

    def trim(self) -> None:
        if self._has_added:
            self._evict(0, time.time_ns())

    def _disk_free(self) -> int:
        is_shared = self._directory.stat().st_dev == self._destination.stat().st_dev
        return shutil.disk_usage(self._directory).free - (self._download_size if is_shared else 0)

    def _evict(self, wanted: int, before: int) -> int:
        """Deletes old entries until `wanted` bytes are free, and returns how many are.

        Entries used since `before` stay. Otherwise an input larger than the cache would evict its
        own start, and never hit.
        """
        entries = sorted(self._entries())
        free = self._limit - sum(counted for _, counted, _ in entries)
        for used, counted, path in entries:
            if free >= wanted or used >= before:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            free += counted
        return free

    def _entries(self) -> Iterator[tuple[int, int, str]]:
        with os.scandir(self._directory) as found:
            for each in found:
                with suppress(FileNotFoundError):
                    if (
                        _ENTRY.fullmatch(each.name)
                        and (status := each.stat(follow_symlinks=False)).st_size
                    ):
                        yield (
                            status.st_mtime_ns,
                            max(status.st_size, _LEAST_COUNTED_BYTES),
                            each.path,
                        )
