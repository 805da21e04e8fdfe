"""Bytes that steps on one machine share. Whatever goes wrong with them costs only time.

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

Sink = Callable[[bytes], None]
Feed = Callable[[Sink], None]
# Takes all that a feed gives. If that is wrong, it gets ready for another and raises WrongDigest.
Consumer = Callable[[Feed], None]

_ENTRY = re.compile(r"[0-9a-f]{64}(\.part)?\.lw")
_CHUNK_BYTES = 2**20
_LEAST_WEIGHT = 2**16  # bounds the number of entries, all of which an eviction looks at
_SHARES = 16  # a step claims this fraction of the room at a time
_SECONDS_FOR_ANOTHER_STEP = 60
_SECONDS_BETWEEN_LOOKS = 0.01
_TICK_NS = 10**7  # by which the times of files can lag behind the clock
_WARILY = os.O_NOFOLLOW | os.O_NONBLOCK


class Cache:
    """As one download uses it. `spared` bytes stay free if it shares its disk with `beside`."""

    def __init__(
        self, settings: CacheSettings, beside: Path, spared: int, check_cancel: Callable[[], None]
    ) -> None:
        self._directory, self._check_cancel = settings.directory, check_cancel
        self._space = _Room(settings, beside, spared)
        self._has_warned = False

    def through(self, name: str, size: int, fetch: Feed, consume: Consumer) -> None:
        """Gives `consume` the entry of that name, or else what `fetch` gives, which it keeps."""
        path = self._directory / f"{name}.lw"
        if self._served(path, size, consume):
            return
        with self._draft_of(name) as draft:
            if draft is not None and self._served(path, size, consume):  # another step's
                return
            if draft is None or not self._allowed(partial(self._space.claim, draft, size)):
                until_intact(partial(consume, fetch))
                return
            until_intact(partial(consume, partial(self._copy, fetch, draft)))
            self._allowed(partial(os.rename, self._directory / f"{name}.part.lw", path))

    def trim(self) -> None:
        """Steps that wrote side by side may together have passed the limit."""
        with suppress(OSError):
            self._space.trim()

    def _served(self, path: Path, size: int, consume: Consumer) -> bool:
        try:
            descriptor = os.open(path, os.O_RDONLY | _WARILY)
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
    def _draft_of(self, name: str) -> Iterator[int | None]:
        """The file into which only this thread fetches the entry, if it can have one."""
        path, deadline = (
            self._directory / f"{name}.part.lw",
            time.monotonic() + _SECONDS_FOR_ANOTHER_STEP,
        )
        with ExitStack() as stack:
            draft = None
            try:
                self._directory.mkdir(parents=True, exist_ok=True)
                while (draft := _locked(path)) is None and time.monotonic() < deadline:
                    self._check_cancel()
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
            except OSError as error:
                self._warn(error)
            if draft is not None:
                stack.callback(os.close, draft)
                stack.callback(_remove_if_same, path, draft)
            yield draft

    def _copy(self, fetch: Feed, draft: int, sink: Sink) -> None:
        position = 0

        def take(chunk: bytes) -> None:
            nonlocal position
            sink(chunk)
            with suppress(OSError):  # a gap fails the check of the next reader
                os.pwrite(draft, chunk, position)
            position += len(chunk)

        fetch(take)

    def _allowed(self, action: Callable[[], bool | None]) -> bool:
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
    """Stops short at a fault, which the consumer's check then finds."""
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
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | _WARILY, 0o666)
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


class _Room:
    """Keeps the entries within the limit, by evicting those used longest ago."""

    def __init__(self, settings: CacheSettings, beside: Path, spared: int) -> None:
        self._directory, self._limit = settings.directory, settings.size
        self._beside, self._spared = beside, spared
        self._lock = threading.Lock()
        self._began = time.time_ns() - _TICK_NS
        self._claimed, self._is_full, self._has_added = 0, False, False

    def claim(self, draft: int, size: int) -> bool:
        weight = max(size, _LEAST_WEIGHT)
        with self._lock:
            if weight > self._claimed and not self._is_full and weight <= self._limit:
                share = max(weight, self._limit // _SHARES)
                self._claimed = min(share, self._evict(share, self._began), self._disk_free())
                self._is_full = weight > self._claimed
            if weight > self._claimed:
                return False
            self._claimed, self._has_added = self._claimed - weight, True
            os.ftruncate(draft, size)  # so that other steps count it
        return True

    def trim(self) -> None:
        if self._has_added:
            self._evict(0, time.time_ns())

    def _disk_free(self) -> int:
        is_shared = self._directory.stat().st_dev == self._beside.stat().st_dev
        return shutil.disk_usage(self._directory).free - (self._spared if is_shared else 0)

    def _evict(self, wanted: int, before: int) -> int:
        """Returns the room that is free.

        What this download has used stays, or an input larger than the cache would never hit.
        """
        entries = sorted(self._entries())
        free = self._limit - sum(weight for _, weight, _ in entries)
        for used, weight, path in entries:
            if free >= wanted or used >= before:
                break
            with suppress(FileNotFoundError):
                os.unlink(path)
            free += weight
        return free

    def _entries(self) -> Iterator[tuple[int, int, str]]:
        with os.scandir(self._directory) as found:
            for each in found:
                with suppress(FileNotFoundError):
                    if (
                        _ENTRY.fullmatch(each.name)
                        and (status := each.stat(follow_symlinks=False)).st_size
                    ):
                        yield status.st_mtime_ns, max(status.st_size, _LEAST_WEIGHT), each.path
