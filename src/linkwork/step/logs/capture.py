"""A program's output on disk, as numbered segments: the first, and the last few.

In a pod, images/wrapper/lw-wrap.c writes the same files.
"""

import os
import select
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from linkwork.status.kept_logs import RING, SEGMENT_BYTES
from linkwork.step.logs.masking import Mask

LOG_DIRECTORY = ".lw-log"  # in LW_OUTDIR, which every sidecar can already read
_SECONDS_FOR_THE_REST = 10
_BYTES_SHOWN = 4096
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Segments:
    """A full disk costs a part of the log, and nothing else."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._position = directory, 0
        self._file: int | None = None
        self.end = b""  # to show after a failure, which a full disk may have caused

    def write(self, data: bytes) -> None:
        self.end = (self.end + data[-_BYTES_SHOWN:])[-_BYTES_SHOWN:]
        while data:
            number, used = divmod(self._position, SEGMENT_BYTES)
            piece, data = data[: SEGMENT_BYTES - used], data[SEGMENT_BYTES - used :]
            self._position += len(piece)
            try:
                if not used:
                    self._begin(number)
                if self._file is not None and os.write(self._file, piece) < len(piece):
                    self.close()
            except OSError:
                self.close()

    def _begin(self, number: int) -> None:
        self.close()
        if number > RING:
            (self._directory / str(number - RING)).unlink(missing_ok=True)
        self._file = os.open(self._directory / str(number), _CREATE, 0o644)

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None


@contextmanager
def capturing(
    segments: Segments | None, secrets: Sequence[str], *, passes_on: bool
) -> Iterator[Sequence[int]]:
    """Gives the program's stdout and stderr. With `passes_on`, ours get the same bytes."""
    # Where both lead to one place, one pipe keeps their order.
    destinations = [1, 2] if passes_on and not _is_same_file(1, 2) else [1 if passes_on else None]
    pipes = [os.pipe() for _ in destinations]
    routes = {reader: to for (reader, _), to in zip(pipes, destinations, strict=True)}
    copier = threading.Thread(target=_copy, args=(routes, segments, secrets), daemon=True)
    copier.start()
    try:
        yield pipes[0][1], pipes[-1][1]
    finally:
        for _, writer in pipes:
            os.close(writer)
        copier.join(_SECONDS_FOR_THE_REST)


def _is_same_file(one: int, other: int) -> bool:
    with suppress(OSError):
        return os.path.sameopenfile(one, other)
    return False


def _copy(routes: dict[int, int | None], segments: Segments | None, secrets: Sequence[str]) -> None:
    masks = {reader: Mask(secrets) for reader in routes}
    while routes:
        for reader in select.select(list(routes), [], [])[0]:
            shown = masks[reader].feed(data := os.read(reader, 2**16))
            if segments:
                segments.write(shown)
            # Once nobody reads a stream, the program learns of it as it would without us.
            if not (_pass_on(shown, routes[reader]) and data):
                os.close(reader)
                del routes[reader]
    if segments:
        segments.close()


def _pass_on(data: bytes, stream: int | None) -> bool:
    while data and stream:
        try:
            data = data[os.write(stream, data) :]
        except BlockingIOError:
            select.select([], [stream], [])
        except OSError:
            return False
    return True
