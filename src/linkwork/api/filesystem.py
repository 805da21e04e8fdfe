"""The fsspec protocol `lw://TARGET/WORK/PATH`. It can only read."""

import errno
import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any, NoReturn
from urllib.parse import quote, unquote

from fsspec import AbstractFileSystem

from linkwork.api.result import Result
from linkwork.api.store import connect
from linkwork.core.errors import NotFound

Info = dict[str, Any]


class FileSystem(AbstractFileSystem):  # type: ignore[misc]
    protocol = "lw"
    cachable = False  # the settings and the directory may have changed since the last one

    def __init__(self, settings: Mapping[str, object] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._store = connect(settings)
        self._last: Result | None = None

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        path = self._strip_protocol(path)
        with _as_a_file_system(path):
            found = self._list(path)
        return found if detail else [info["name"] for info in found]

    def info(self, path: str, **_: Any) -> Info:
        path = self._strip_protocol(path)
        target, work, inside = _split(path)
        with _as_a_file_system(path):
            if inside:
                result = self._result(target, work)
                try:
                    with result.open(inside) as file:
                        return _file(path, file.seek(0, io.SEEK_END), result)
                except NotFound:
                    start = result._as_listed(f"{inside}/")
                    if not any(name.startswith(start) for name in result.files()):
                        raise
            elif work:
                self._result(target, work)
            elif target:
                self._store._document(target)
        return _directory(path)

    def modified(self, path: str) -> datetime | None:
        time: datetime | None = self.info(path).get("mtime")
        return time

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.BufferedReader:
        if mode != "rb":
            self._refuse()
        target, work, inside = _split(path)
        with _as_a_file_system(path):
            file = self._result(target, work).open(inside)
        vars(file)["size"] = file.seek(0, io.SEEK_END)  # fsspec's own methods ask for it
        file.seek(0)
        return file

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise OSError(errno.EROFS, "lw:// can only be read. Publish files with `put`")

    rm_file = _rm = cp_file = mkdir = makedirs = rmdir = _refuse

    def _list(self, path: str) -> list[Info]:
        target, work, inside = _split(path)
        if not target:
            return [_directory(quote(each, safe="")) for each in self._store.targets()]
        if not work:
            return [_directory(f"{path}/{n}") for n in self._store._document(target).record_names]
        result = self._result(target, work)
        start = result._as_listed(inside and f"{inside}/")
        found = {}
        for name, size in result.files().items():
            if name.startswith(start):
                child, slash, _ = name.removeprefix(start).partition("/")
                full = f"{path}/{child}"
                found[child] = _directory(full) if slash else _file(full, size, result)
        return [*found.values()] if found or not inside else [self.info(path)]

    def _result(self, target: str, work: str) -> Result:
        """Always the latest. While that stays the same, its manifest is not read again."""
        result, last = self._store.result(target, work), self._last
        if last and result.attempt and result.attempt == last.attempt:
            return last
        self._last = result
        return result


@contextmanager
def _as_a_file_system(path: str) -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        raise FileNotFoundError(errno.ENOENT, str(error).rstrip("."), f"lw://{path}") from None


def _split(path: str) -> tuple[str, str, str]:
    target, work, inside = [*path.split("/", 2), "", ""][:3]
    return unquote(target), work, inside


def _directory(name: str) -> Info:
    return {"name": name, "type": "directory", "size": 0}


def _file(name: str, size: int, result: Result) -> Info:
    """fsspec's caches tell by `mtime` that a file has been replaced."""
    return {"name": name, "type": "file", "size": size, "mtime": result.updated}
