"""Packs the files that `code` names into one archive, the same wherever and whenever it is made."""

import gzip
import hashlib
import io
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from linkwork.core.text import listing, quoted, size_text
from linkwork.model.definition import Code
from linkwork.pipeline.file.ignore_rules import WHY_HELD_BACK, IgnoreRules, is_never_code

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

MOST_PACKED_BYTES = 700 * 2**10  # with base64, it still fits a ConfigMap
MOST_UNPACKED_BYTES = 64 * 2**20
MOST_FILES = 10_000
_LINKS_OF_A_PROGRAM = ("in", "out")
_DATA_ADVICE = "Store data with `lw put` and name it in `depends`; put libraries in the image"

_Identity = tuple[int, int]  # device and inode


class BadCode(Exception):
    """Its text continues a sentence that starts with "code"."""


@dataclass(frozen=True)
class _File:
    size: int
    mode: int


def parse_code_path(text: str) -> str:
    path = PurePosixPath(text)
    if not text or path.is_absolute() or ".." in path.parts:
        raise ValueError(
            "must be a path beside the pipeline file, without a leading / or `..`. "
            "For what lies elsewhere, make a link to it"
        )
    for part in filter(is_never_code, path.parts):
        raise ValueError(
            f"cannot include {quoted(part)}: history and caches are always left out. Rename it"
        )
    return str(path)


def pack_code(directory: Path, paths: Iterable[str]) -> Code:
    """`paths` come from `parse_code_path`."""
    files, held_back = _find_files(directory, paths)
    if held_back and not files:
        raise BadCode(f"holds only {listing(held_back)}. {WHY_HELD_BACK}")
    if not files:
        raise BadCode("holds no files. Name some, or remove it")
    digest = hashlib.sha256()
    archive = _BoundedArchive(files)
    with (
        gzip.GzipFile(fileobj=archive, mode="wb", compresslevel=6, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w", encoding="utf-8") as tar,
    ):
        for name in sorted(files, key=os.fsencode):
            member = tarfile.TarInfo(name)
            member.size, member.mode = files[name].size, files[name].mode
            digest.update(b"%s\0%o\0%d\0" % (os.fsencode(name), member.mode, member.size))
            try:
                with open(directory / name, "rb") as source:
                    tar.addfile(member, _Observed(source.read, digest.update))
            except OSError as error:
                raise _unreadable(directory, name, error) from None
    return Code(digest.hexdigest()[:32], archive.getvalue(), tuple(sorted(held_back)))


def _find_files(directory: Path, paths: Iterable[str]) -> tuple[dict[str, _File], set[str]]:
    """The files to pack, and what was held back."""
    files: dict[str, _File] = {}
    directories: set[str] = set()
    held_back: set[str] = set()
    size = 0
    # The deepest first, so that a directory that is named is not also met within another.
    unvisited: list[tuple[str, tuple[_Identity, ...], IgnoreRules | None]] = [
        (path, (), None) for path in sorted(paths, key=lambda path: (path != ".", path))
    ]
    while unvisited:
        name, parents, ignore_rules = unvisited.pop()
        if name in files or name in directories:
            continue
        if ignore_rules and ignore_rules.holds_back(directory / name):
            held_back.add(name)
            continue
        if (top := name.partition("/")[0]) in _LINKS_OF_A_PROGRAM:
            raise BadCode(
                f"includes {quoted(top)}, but the program's links in and out take those names. "
                "Rename it, or list the other files"
            )
        try:
            status = os.stat(directory / name)
            children = os.listdir(directory / name) if stat.S_ISDIR(status.st_mode) else None
        except OSError as error:
            raise _unreadable(directory, name, error) from None
        if children is not None:
            if (identity := (status.st_dev, status.st_ino)) in parents:
                raise BadCode(f"includes {quoted(name)}, where links form a cycle. Remove the link")
            directories.add(name)
            inner = (
                ignore_rules.within(directory / name)
                if ignore_rules
                else IgnoreRules.of_named(directory / name)
            )
            unvisited += [
                (f"{name}/{child}".removeprefix("./"), (*parents, identity), inner)
                for child in sorted(children)
                if not is_never_code(child)
            ]
        elif stat.S_ISREG(status.st_mode):
            files[name] = _File(status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644)
            size += status.st_size
        else:
            raise BadCode(f"includes {quoted(name)}, which is a pipe, socket or device. Move it")
        if size > MOST_UNPACKED_BYTES:
            raise _too_large("64 MiB unpacked", files)
        if max(len(files), len(directories)) > MOST_FILES:
            kind = "files" if len(files) > MOST_FILES else "directories"
            raise BadCode(
                f"holds more than {MOST_FILES:,} {kind}, some of them in {quoted(top)}. "
                f"{_DATA_ADVICE}"
            )
    return files, held_back


def _unreadable(directory: Path, name: str, error: OSError) -> BadCode:
    path = directory / name
    if os.path.islink(path) and not os.path.exists(path):
        problem = "a link that leads to nothing or into a cycle. Mend or remove it"
    elif isinstance(error, FileNotFoundError | NotADirectoryError):
        cure = "Wildcards do not work here: name a directory" if "*" in name else "Check the path"
        problem = f"which is not in {quoted(directory.absolute())}. {cure}"
    elif error.strerror:
        problem = f"which cannot be read: {error.strerror}. Check its path and permissions"
    else:
        problem = "which changed while it was read. Try again"
    return BadCode(f"includes {quoted(name)}, {problem}")


def _too_large(limit: str, files: Mapping[str, _File]) -> BadCode:
    largest = sorted(files, key=lambda name: (-files[name].size, name))[:3]
    shown = ", ".join(f"{quoted(name)} ({size_text(files[name].size)})" for name in largest)
    return BadCode(f"is over the limit of {limit}. Its largest files are {shown}. {_DATA_ADVICE}")


class _BoundedArchive(io.BytesIO):
    """Fails as soon as the limit is passed, so that the rest of a large file is never read."""

    def __init__(self, files: Mapping[str, _File]) -> None:
        self._files = files

    def write(self, data: "ReadableBuffer") -> int:
        written = super().write(data)
        if self.tell() > MOST_PACKED_BYTES:
            raise _too_large("700 KiB compressed", self._files)
        return written


class _Observed:
    """Hashes the very bytes that are packed, so the two agree even if a file is being edited."""

    def __init__(self, read: Callable[[int], bytes], observe: Callable[[bytes], None]) -> None:
        self._read, self._observe = read, observe

    def read(self, size: int = -1) -> bytes:
        self._observe(data := self._read(size))
        return data
