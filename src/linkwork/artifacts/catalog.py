"""What a work holds, from its manifests or, for a plain record, from the bucket."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain

from linkwork.artifacts.manifest import MANIFEST_KEY, Entry, decode_manifest, is_safe_path
from linkwork.artifacts.selection import match_items, with_contents
from linkwork.document import Result, Stored, Work
from linkwork.errors import BadData, MissingObject, NotFound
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

    def __init__(self, items: set[str], work: Sequence[Contents], *, as_listed: bool) -> None:
        self.items = ", ".join(map(quoted, sorted(items)))
        self._work, self._first, self._as_listed = work, min(items), as_listed

    @property
    def available(self) -> str:
        """What lies in the deepest directory that the item gets right."""
        place = self._first.rstrip("/")
        while True:
            place = place.rpartition("/")[0]
            names = {
                mount + entry.label
                for contents in self._work
                for mount in [contents.mount if self._as_listed else ""]
                for entry in contents.entries
                if place in (entry.parent, (mount + entry.parent).rstrip("/"))
            }
            if names or not place:
                return listing(names)


def load_work(work: Work, stores: Stores) -> list[Contents]:
    return [load_result(result, stores) for result in work.results]


def load_result(result: Result, stores: Stores) -> Contents:
    if result.stored:
        return Contents(result, result.stored.prefix, _read_manifest(result, result.stored, stores))
    return _list_plain(result, stores)


def select(
    work: Sequence[Contents], items: Sequence[str] | None, *, as_listed: bool = False
) -> list[Contents]:
    """What the items name within each shard, or all. One shard with a required item is enough.

    With `as_listed`, an item that no shard has may start with a shard's directory, as in `lw ls`.
    """
    trees = [_tree_of(contents) for contents in work]
    matched = [set() if items else set(tree) for tree in trees]
    unmatched = set()
    for item in items or ():
        found = [match_items([item], tree)[0] for tree in trees]
        if as_listed and not any(found):
            found = [_match_as_listed(item, *shard) for shard in zip(work, trees, strict=True)]
        if not any(found) and not item.endswith("?"):
            unmatched.add(item)
        for paths, more in zip(matched, found, strict=True):
            paths |= more
    if unmatched:
        raise Unmatched(unmatched, work, as_listed=as_listed)
    return [_only(contents, paths) for contents, paths in zip(work, matched, strict=True)]


def _tree_of(contents: Contents) -> dict[str, bool]:
    """Whether each path is a directory."""
    tree = {entry.path: entry.kind == "dir" for entry in contents.entries}
    tree.update((name.rstrip("/"), name.endswith("/")) for name in contents.absent)
    return tree


def _match_as_listed(item: str, contents: Contents, tree: Mapping[str, bool]) -> set[str]:
    shard, _, inside = item.removeprefix("./").partition("/")
    return match_items([inside or "*"], tree)[0] if f"{shard}/" == contents.mount else set()


def _only(contents: Contents, paths: set[str]) -> Contents:
    for name in contents.absent:
        if any(f"{name}/".startswith(f"{path}/") for path in paths):
            raise _missing(contents.result, f"{quoted(contents.prefix + name)} is missing")
    return replace(contents, entries=with_contents(contents.entries, paths))


def find_file(work: Sequence[Contents], path: str) -> tuple[Contents, Entry]:
    for contents in work:
        if path.startswith(contents.mount):
            entry = contents.by_path.get(path.removeprefix(contents.mount))
            if entry and entry.kind == "file":
                return contents, entry
            if entry and entry.kind == "link":
                target = quoted(entry.link_target)
                raise NotFound(f"{quoted(path)} is a link to {target}. Name the file itself.")
    raise Unmatched({path}, work, as_listed=True)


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
