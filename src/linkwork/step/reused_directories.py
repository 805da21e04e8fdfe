"""Directories that the user names as LW_INDIR or LW_OUTDIR, and may name again for the next step.

What the user has put there is used as it is. What an earlier attempt left must not pass for this
one's, and may be the only copy, so it is moved aside. File times tell the two apart: a marker
holds the time at which the last attempt began and, if it lived to say so, ended.
"""

import fcntl
import math
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from linkwork.artifacts.untrusted import read_small
from linkwork.core.errors import BadConfig, as_shortage
from linkwork.core.log import logger
from linkwork.core.text import listing, quoted
from linkwork.step.directories import make_directory, write_whole

_MARKER = ".lw-attempt"
_CONTENTS = {"LW_INDIR": ("artifacts", "gathered"), "LW_OUTDIR": ("artifacts", "metadata.json")}


def take_over(directory: Path, setting: str, *, for_any_user: bool = False) -> None:
    make_directory(directory, setting, for_any_user=for_any_user)
    try:
        if span := _last_attempt_in(directory):
            for name in _CONTENTS[setting]:
                _move_aside(directory / name, span, setting)
        write_whole(marker := directory / _MARKER, b"")
        write_whole(marker, b"%d" % marker.stat().st_mtime_ns)  # by the file system's own clock
    except OSError as error:
        raise as_shortage(error) or BadConfig(
            f"cannot use {quoted(error.filename or directory)}: {error.strerror}.",
            f"Check {setting}.",
        ) from None
    artifacts = directory / "artifacts"
    present = os.listdir(artifacts) if artifacts.is_dir() else []
    present += [name for name in _CONTENTS[setting][1:] if os.path.lexists(directory / name)]
    if present:
        role = "inputs" if setting == "LW_INDIR" else "outputs"
        logger().warning(
            f"{setting} already holds {listing(present)}, which will count as this attempt's "
            f"{role}. Empty it first if that is not meant."
        )


@contextmanager
def using(directory: Path, setting: str) -> Iterator[Path]:
    """For `lw run`. Two steps in one directory at once would take each other's files."""
    make_directory(directory, setting)
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # a file system without locks
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BadConfig(
                    f"another step is using {quoted(directory)}.", f"Give each its own {setting}."
                ) from None
        take_over(directory, setting)
        try:
            yield directory
        finally:
            with suppress(OSError, ValueError):
                marker = directory / _MARKER
                write_whole(marker, read_small(marker, 64) + b" ended")
    finally:
        os.close(descriptor)


def _last_attempt_in(directory: Path) -> tuple[float, float] | None:
    try:
        began, _, has_ended = read_small(marker := directory / _MARKER, 64).partition(b" ")
        return int(began), marker.stat().st_mtime_ns if has_ended else math.inf
    except FileNotFoundError:
        return None
    except ValueError:  # it was killed while it wrote the marker
        return 0, math.inf


def _move_aside(path: Path, span: tuple[float, float], setting: str) -> None:
    is_directory = path.is_dir() and not path.is_symlink()
    entries = list(path.iterdir()) if is_directory else [path] * os.path.lexists(path)
    users = [entry for entry in entries if not _was_written_in(span, entry)]
    if len(users) == len(entries):
        return
    stamp = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{os.urandom(2).hex()}"
    moved = Path(f"{path}.earlier-{stamp}")
    if users:
        moved.mkdir()
        for entry in set(entries).difference(users):
            entry.rename(moved / entry.name)
    else:  # as a whole, which in a pod needs no right to the directories of the program's user
        path.rename(moved)
    logger().warning(
        f"what an earlier attempt left in {setting} is now in {quoted(moved)}. "
        "Delete that when you no longer need it."
    )


def _was_written_in(span: tuple[float, float], top: Path) -> bool:
    unvisited = [str(top)]
    while unvisited:
        status = os.lstat(path := unvisited.pop())
        if any(span[0] <= time <= span[1] for time in (status.st_ctime_ns, status.st_mtime_ns)):
            return True
        if stat.S_ISDIR(status.st_mode):
            unvisited += (f"{path}/{name}" for name in os.listdir(path))
    return False
