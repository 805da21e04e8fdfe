"""The entries of a work, and those among them that items or a path name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from linkwork.artifacts.manifest import Entry
from linkwork.artifacts.selection import match_items, with_contents
from linkwork.core.errors import BadData, MissingObject, NotFound
from linkwork.core.names import whole_work
from linkwork.core.text import listing, quoted
from linkwork.model.attempt import Shard


@dataclass(frozen=True)
class Owner:
    """The result that holds some entries."""

    target: str
    work: str
    shard: Shard | None
    bucket: str | None  # None: a plain record

    def __str__(self) -> str:
        work = f"work {quoted(whole_work(self.work) if self.shard else self.work)}"
        shard = f"shard {self.shard.index} of " if self.shard else ""
        return f"{shard}{work} on target {quoted(self.target)}"

    @property
    def mount(self) -> str:
        """The directory of its entries within the work: "03/" for a shard, otherwise ""."""
        return self.shard.directory if self.shard else ""

    def missing(self, fault: str) -> MissingObject:
        bucket = f"it was stored in {quoted(self.bucket)}" if self.bucket else "a plain record"
        cure = "Run" if self.bucket == "local" else f"Check LW_S3_BUCKET ({bucket}), or run"
        error = MissingObject(
            f"{self} is not whole: {fault}.",
            f"{cure} that work again. `lw verify` lists all damage.",
        )
        error.fault = fault
        return error


@dataclass(frozen=True)
class Contents:
    """Some or all entries of one result."""

    owner: Owner
    prefix: str
    entries: Sequence[Entry]
    absent: Sequence[str] = ()  # what a plain record names and the bucket lacks
    moved_to: str | None = None  # a directory to lie in, in place of its shard's own

    @property
    def mount(self) -> str:
        return self.moved_to or self.owner.mount

    @cached_property
    def by_path(self) -> dict[str, Entry]:
        return {entry.path: entry for entry in self.entries}

    @contextmanager
    def explaining_damage(self, entry: Entry | None = None) -> Iterator[None]:
        """Adds to a store's error which result or linked object it concerns, and the remedy."""
        try:
            yield
        except BadData as error:
            if entry and entry.bucket:
                fate = "is gone" if isinstance(error, MissingObject) else "has changed"
                raise BadData(
                    f"{quoted(entry.url)} {fate} since {self.owner} linked it.",
                    "Put it back, or link it anew with `lw put` or `lw import`.",
                ) from None
            if isinstance(error, MissingObject):
                raise self.owner.missing(str(error)) from None
            raise


class Unmatched(Exception):
    """A required item names nothing. The caller knows which setting or argument to blame."""

    def __init__(self, items: set[str], work: Sequence[Contents], *, as_listed: bool) -> None:
        self.items = ", ".join(map(quoted, sorted(items)))
        self._work, self._first, self._as_listed = work, min(items), as_listed

    def among(self, work: Sequence[Contents]) -> "Unmatched":
        """Makes `available` list these entries, if too few were loaded for the selection."""
        self._work = work
        return self

    @property
    def available(self) -> str:
        """What there is instead. For the item `d/e/typo`: the names in `d/e`, or else in `d`."""
        shards = (contents.owner.shard for contents in self._work if self._as_listed)
        place = padded(self._first, shards).rstrip("/")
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


def select(
    work: Sequence[Contents], items: Sequence[str] | None, *, as_listed: bool = False
) -> list[Contents]:
    """The entries that the items name in each shard, or all entries if there are no items.

    Raises Unmatched for a required item that no shard has. With `as_listed`, an item may also be
    spelt as `lw ls` shows it: `03/x` for the `x` of shard 3.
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


def matches_in(contents: Contents, items: Sequence[str]) -> set[str]:
    return match_items(items, _tree_of(contents))[0]


def chosen_in(contents: Contents, items: Sequence[str]) -> Contents:
    """Like `select` for one result, except that an item may name nothing."""
    return _only(contents, matches_in(contents, items))


def _tree_of(contents: Contents) -> dict[str, bool]:
    """Whether each path is a directory."""
    tree = {entry.path: entry.kind == "dir" for entry in contents.entries}
    tree.update((name.rstrip("/"), name.endswith("/")) for name in contents.absent)
    return tree


def _match_as_listed(item: str, contents: Contents, tree: Mapping[str, bool]) -> set[str]:
    return match_items(within_shard([item], contents.owner.shard), tree)[0]


def within_shard(items: Sequence[str], shard: Shard | None) -> list[str]:
    """The items that start with the shard's directory, without it: "03/x" becomes "x"."""
    rests = (shard.rest_of(item.removeprefix("./")) for item in items) if shard else ()
    return [rest or "*" for rest in rests if rest is not None]


def padded(path: str, work: Iterable[Shard | None]) -> str:
    """The path as `lw ls` spells it: with 20 shards, "3/x" becomes "03/x"."""
    for shard in work:
        if shard and (rest := shard.rest_of(path)) is not None:
            return shard.directory + rest
    return path


def _only(contents: Contents, paths: set[str]) -> Contents:
    for name in contents.absent:
        if any(f"{name}/".startswith(f"{path}/") for path in paths):
            raise contents.owner.missing(f"{quoted(contents.prefix + name)} is missing")
    return replace(contents, entries=with_contents(contents.entries, paths))


def find_file(work: Sequence[Contents], path: str) -> tuple[Contents, Entry]:
    path = padded(path, (contents.owner.shard for contents in work))
    for contents in work:
        if path.startswith(contents.mount):
            entry = contents.by_path.get(path.removeprefix(contents.mount))
            if entry and entry.kind == "file":
                return contents, entry
            if entry and entry.kind == "link":
                target = quoted(entry.link_target)
                raise NotFound(f"{quoted(path)} is a link to {target}.", "Name the file itself.")
    raise Unmatched({path}, work, as_listed=True)


@dataclass(frozen=True)
class Delivery:
    """Entries to download, and where they go."""

    contents: Contents
    folder: str = ""  # below the destination; empty, or ending in a slash

    @property
    def base(self) -> str:
        return self.folder + self.contents.mount
