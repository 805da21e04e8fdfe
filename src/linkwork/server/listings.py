"""A work's files, as one list or folder by folder."""

from collections.abc import Sequence

from linkwork.artifacts.catalog import Contents, padded
from linkwork.core.errors import NotFound
from linkwork.core.text import quoted
from linkwork.stores.ports import Fields


def all_files(work: Sequence[Contents], after: str, limit: int) -> Fields:
    files = sorted(
        (path, entry.size)
        for contents in work
        for entry in contents.entries
        if entry.kind == "file" and (path := contents.mount + entry.path) > after
    )
    return _page([{"path": path, "size": size} for path, size in files[: limit + 1]], limit)


def folder_of(work: Sequence[Contents], folder: str, after: str, limit: int) -> Fields:
    """A folder's path ends in a slash, and it has the count and size of all files below it."""
    prefix = f"{folder.rstrip('/')}/" if folder.rstrip("/") else ""
    prefix = padded(prefix, (contents.owner.shard for contents in work))
    items: dict[str, Fields] = {}
    exists = not prefix
    for contents in work:
        for entry in contents.entries:
            if not (path := contents.mount + entry.label).startswith(prefix):
                continue
            exists = True
            name, slash, _ = path.removeprefix(prefix).partition("/")
            if slash:
                own = f"{prefix}{name}/"
                item = items.setdefault(own, {"path": own, "size": 0, "files": 0})
                item["size"] += entry.size
                item["files"] += entry.kind == "file"
            elif name:
                link = {"link": entry.link_target} if entry.kind == "link" else {}
                items[path] = {"path": path, "size": entry.size, **link}
    if not exists:
        raise NotFound(f"there is no folder {quoted(folder)}.")
    paths = sorted(path for path in items if path > after)[: limit + 1]
    return _page([items[path] for path in paths], limit) | {"count": len(items)}


def _page(items: list[Fields], limit: int) -> Fields:
    return {"files": items[:limit], "next": items[limit - 1]["path"] if items[limit:] else None}
