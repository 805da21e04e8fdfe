"""What the items of an artifact list mean.

x.wav     the file or directory of that name      d/       only a directory
d/*.wav   `*` matches within one name             **/x     `**` matches any depth
x.wav?    it may be absent
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from linkwork.artifacts.manifest import Entry
from linkwork.core.names import wildcard

ANY_DEPTH = "**"


def match_items(
    items: Iterable[str], is_directory: Mapping[str, bool]
) -> tuple[set[str], set[str]]:
    """The paths that the items name, and the required items that name none."""
    matched: set[str] = set()
    unmatched = set()
    for item in items:
        pattern = item.removesuffix("?")
        found = _exact(item, is_directory) or _exact(pattern, is_directory)
        matched.update(found := found or _by_wildcard(pattern, is_directory))
        if not found and pattern == item:
            unmatched.add(item)
    return matched, unmatched


def _exact(item: str, is_directory: Mapping[str, bool]) -> list[str]:
    path = item.removeprefix("./").rstrip("/")
    is_found = path in is_directory and (is_directory[path] or not item.endswith("/"))
    return [path] if is_found else []


def _by_wildcard(item: str, is_directory: Mapping[str, bool]) -> list[str]:
    if "*" not in item:
        return []
    names = item.removeprefix("./").rstrip("/").split("/")
    if ANY_DEPTH in names:
        candidates = (path for path, is_dir in is_directory.items() if is_dir or item[-1] != "/")
        return [path for path in candidates if _matches_at_any_depth(names, path.split("/"))]
    segments = list(map(wildcard, names))
    return [
        path
        for path, is_dir in is_directory.items()
        if path.count("/") == len(segments) - 1
        and (is_dir or not item.endswith("/"))
        and all(map(re.Pattern.match, segments, path.split("/")))
    ]


def _matches_at_any_depth(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """`**` stands for any number of directories. At the end, it needs at least one name."""
    reached = {0}  # how many of the path's names the pattern so far can have used up
    for number, name in enumerate(pattern, 1):
        if not reached:
            return False
        if name == ANY_DEPTH:
            reached = set(range(min(reached) + (number == len(pattern)), len(path) + 1))
        else:
            reached = {n + 1 for n in reached if n < len(path) and wildcard(name).match(path[n])}
    return len(path) in reached


def with_contents(entries: Sequence[Entry], paths: Iterable[str]) -> list[Entry]:
    """The entries at these paths, and all that lies in the directories among them."""
    wanted, chosen = set(paths), []
    for entry in entries:  # a directory comes before its contents
        if entry.path in wanted or entry.parent in wanted:
            chosen.append(entry)
            if entry.kind == "dir":
                wanted.add(entry.path)
    return chosen


def may_name(item: str, artifacts: Iterable[str]) -> bool:
    """Whether the item could name one of these top-level entries, or something within."""
    top = item.removeprefix("./").partition("/")[0]
    matches = wildcard(top.removesuffix("?")).match, wildcard(top).match
    return any(match(name.rstrip("/")) for name in artifacts for match in matches)
