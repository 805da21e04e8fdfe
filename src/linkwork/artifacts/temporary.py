"""Temporary directories, whose lock tells them from those that a killed process has left."""

import errno
import fcntl
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from linkwork.core.errors import BadConfig, Unavailable
from linkwork.core.text import quoted

_LOCK = ".lw-lock"  # NFS shares the lock of a file, but not of a directory
_NEARLY_FULL_BYTES = 2**20


def temporary_root() -> Path:
    """Python's own choice passes over a TMPDIR that is missing or full, without a word."""
    root = Path(os.environ.get("TMPDIR") or "/tmp").absolute()
    if not (root.is_dir() and os.access(root, os.W_OK | os.X_OK)):
        problem = "cannot be written to" if root.is_dir() else "is not a directory"
        raise BadConfig(f"TMPDIR ({quoted(root)}) {problem}.", "Create it, or name another.")
    return root


def is_full(place: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(place)
        # Some network file systems report no size at all.
        has_no_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _NEARLY_FULL_BYTES
        return has_no_bytes or (disk.f_files > 0 and disk.f_favail == 0)
    return False


def full_tmpdir() -> str:
    return f"TMPDIR ({quoted(temporary_root())}) is full. Free some space there, or name another."


@contextmanager
def temporary_directory(prefix: str) -> Iterator[Path]:
    """One under TMPDIR."""
    root, is_to_blame = temporary_root(), True
    try:
        with held_directory(root, prefix) as path:
            try:
                yield path
            except OSError:
                is_to_blame = is_full(root)  # asked before the directory's space is freed
                raise
    except OSError as error:
        if is_to_blame and error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise Unavailable(full_tmpdir()) from None
        raise


@contextmanager
def held_directory(parent: Path, prefix: str) -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
    try:
        # Locked first and named second, so that it is never seen unlocked while we live.
        with (unnamed := path / f"{_LOCK}.new").open("ab") as lock:
            with suppress(OSError):  # on a file system without locks, nothing counts as abandoned
                fcntl.flock(lock, fcntl.LOCK_EX)
                unnamed.rename(path / _LOCK)
            yield path
    finally:
        remove_tree(path)


def abandoned(parent: Path, prefix: str) -> Iterator[Path]:
    """This user's held directories whose process has died. The caller removes them."""
    for path in list(parent.glob(f"{prefix}*")):
        try:
            if path.is_symlink() or path.stat().st_uid != os.geteuid():
                continue
            with (path / _LOCK).open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:  # it is in use, or not one of ours
            continue
        yield path


def rescue(held: Path) -> Path:
    """Moves a held directory out of the way of every clean-up."""
    (held / _LOCK).unlink(missing_ok=True)
    return held.rename(f"{held}-kept")


def remove_tree(root: Path) -> None:
    """Follows no link, and leaves behind what it may not remove."""
    with suppress(OSError):
        return root.unlink()  # it is a link or a file
    unread, emptied = [str(root)], []
    while unread:
        emptied.append(directory := unread.pop())
        with suppress(OSError):
            os.chmod(directory, 0o700)
            for entry in list(os.scandir(directory)):
                with suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        unread.append(_within_reach(entry.path, root))
                    else:
                        os.unlink(entry.path)
    for directory in reversed(emptied):
        with suppress(OSError):
            os.rmdir(directory)


def _within_reach(directory: str, root: Path) -> str:
    """Moves a deep directory to the top, before its paths get too long for the kernel."""
    if len(os.fsencode(directory)) < 2048:
        return directory
    os.chmod(directory, 0o700)
    os.rename(directory, moved := f"{root}/{os.urandom(8).hex()}")
    return moved
