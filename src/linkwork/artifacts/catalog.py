"""What a work holds, from its manifests or, for a plain record, from the bucket."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

from linkwork.artifacts.manifest import MANIFEST_KEY, Entry, decode_manifest, is_safe_path
from linkwork.artifacts.selection import match_items, with_contents
from linkwork.document import Result, Stored, Work
from linkwork.errors import BadData, MissingObject
from linkwork.stores.connect import Stores
from linkwork.text import listing, quoted


@dataclass(frozen=True)
class Contents:
    """Some or all entries of one result."""

    result: Result
    prefix: str
    entries: Sequence[Entry]
    absent: Sequence[str] = ()  # what a plain record names and the bucket lacks

    @property
    def mount(self) -> str:
        """Where the entries lie within their work: each shard has a directory."""
        return f"{self.result.shard.index}/" if self.result.shard else ""

    @cached_property
    def by_path(self) -> dict[str, Entry]:
        return {entry.path: entry for entry in self.entries}

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except MissingObject as error:
            raise _missing(self.result, str(error)) from None


class Unmatched(Exception):
    """A required item names nothing. The caller knows which setting or argument to blame."""

    def __init__(self, items: set[str], work: Sequence[Contents]) -> None:
        self.items = ", ".join(map(quoted, sorted(items)))
        self._work, self._first = work, min(items)

    @property
    def available(self) -> str:
        return _near(self._work, self._first)


def load_work(work: Work, stores: Stores) -> list[Contents]:
    return [load_result(result, stores) for result in work.results]


def load_result(result: Result, stores: Stores) -> Contents:
    if result.stored:
        return Contents(result, result.stored.prefix, _read_manifest(result, result.stored, stores))
    return _list_plain(result, stores)


def select(work: Sequence[Contents], items: Sequence[str] | None) -> list[Contents]:
    """What the items name, or all. It is enough that one shard has a required item."""
    chosen, unmatched = [], set(items or ())
    for contents in work:
        is_directory = {entry.path: entry.kind == "dir" for entry in contents.entries}
        is_directory |= {name.rstrip("/"): name.endswith("/") for name in contents.absent}
        matched = set() if items else set(is_directory)
        # An item may also start with the shard's directory, whose own path is "".
        mounted = {
            (contents.mount + path).rstrip("/"): is_dir
            for path, is_dir in ([("", True), *is_directory.items()] if contents.mount else ())
        }
        for item in items or ():
            paths, missed = match_items([item], is_directory)
            if not paths:
                in_shard, missed = match_items([item], mounted)
                paths = {path.partition("/")[2] for path in in_shard}
            matched |= paths
            if not missed:
                unmatched.discard(item)
        for name in contents.absent:
            if any(f"{name}/".startswith(f"{path}/") for path in matched):
                raise _missing(contents.result, f"{quoted(contents.prefix + name)} is missing")
        chosen.append(replace(contents, entries=with_contents(contents.entries, matched)))
    if unmatched:
        raise Unmatched(unmatched, work)
    return chosen


def find_file(work: Sequence[Contents], path: str) -> tuple[Contents, Entry]:
    for contents in work:
        if path.startswith(contents.mount):
            entry = contents.by_path.get(path.removeprefix(contents.mount))
            if entry and entry.kind == "file":
                return contents, entry
    raise Unmatched({path}, work)


def _near(work: Sequence[Contents], item: str) -> str:
    """What lies in the deepest directory that the item gets right."""
    place = item.rstrip("/")
    while True:
        place = place.rpartition("/")[0]
        names = {
            contents.mount + entry.label
            for contents in work
            for entry in contents.entries
            if place in (entry.parent, (contents.mount + entry.parent).rstrip("/"))
        }
        if names or not place:
            return listing(names)


def _read_manifest(result: Result, stored: Stored, stores: Stores) -> list[Entry]:
    try:
        data = stores.retry(partial(stores.objects.get, stored.prefix + MANIFEST_KEY))
    except MissingObject as error:
        raise _missing(result, str(error)) from None
    try:
        if hashlib.sha256(data).hexdigest() != stored.manifest_sha256:
            raise ValueError("its digest is not the one in the record")
        return decode_manifest(data)
    except ValueError as error:
        raise BadData(
            f"the manifest of work {quoted(result.work)} on target {quoted(result.target)} is "
            f"damaged: {error}. Run that work again."
        ) from None


def _list_plain(result: Result, stores: Stores) -> Contents:
    prefix = f"{result.target}/{result.work}/"
    named = {name.rstrip("/"): name for name in result.artifacts}
    for path in named:
        if not is_safe_path(path):
            raise BadData(
                f"the record of work {quoted(result.work)} names the artifact {quoted(path)}, "
                "which would lie outside its directory. Mend the record."
            )
    entries: dict[str, Entry] = {}
    for item in chain.from_iterable(stores.pages_of(prefix)):
        segments = item.key.removeprefix(prefix).split("/")
        *parents, path = ["/".join(segments[: depth + 1]) for depth in range(len(segments))]
        if is_safe_path(path) and any(name in named for name in (*parents, path)):
            mtime_ns = int(item.modified.timestamp() * 1000) * 10**6
            for parent in parents:
                if entries.setdefault(parent, Entry(parent, "dir", 0o755, mtime_ns)).kind != "dir":
                    raise BadData(
                        f"{quoted(prefix + parent)} is a file and a directory. Remove one."
                    )
            entries[path] = Entry(
                path, "file", 0o644, mtime_ns, item.size, key=path, etag=item.etag
            )
    absent = [name for path, name in named.items() if path not in entries]
    return Contents(result, prefix, list(entries.values()), absent)


def _missing(result: Result, cause: str) -> MissingObject:
    bucket = (
        f"it was stored in {quoted(result.stored.bucket)}" if result.stored else "a plain record"
    )
    return MissingObject(
        f"work {quoted(result.work)} on target {quoted(result.target)} is not whole: {cause}. "
        f"Check LW_S3_BUCKET ({bucket}), or run that work again."
    )
