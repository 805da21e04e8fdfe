"""Which part of a split dependency each shard gets.

The dependency's entries are cut into pieces, and each piece goes whole to one shard. The item
`s/*/` makes a piece of each directory in `s`, and `s` makes one of each file below it.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, chain, groupby
from operator import itemgetter

from linkwork.artifacts.catalog import Contents, chosen_in, matches_in, select
from linkwork.artifacts.loading import load_results, load_selected
from linkwork.artifacts.manifest import Entry
from linkwork.artifacts.selection import ANY_DEPTH, match_items, may_name
from linkwork.core.errors import BadData
from linkwork.core.text import counted, quoted
from linkwork.model.attempt import Shard
from linkwork.model.record import Result
from linkwork.model.wiring import MOST_SHARDS
from linkwork.model.work import Work
from linkwork.stores.connect import Stores

Piece = list[Entry]


def count_shards(work: Work, items: Sequence[str], stores: Stores) -> int:
    """How many shards a work gets if it has `split` but no `shards`. Raises Unmatched."""
    return work.shard_count or len(_matches(work, items, stores)[1])


def has_a_match(work: Work, items: Sequence[str], stores: Stores) -> bool:
    """For optional items."""
    return any(load_selected([result], items, stores)[0].entries for result in work.results)


def names_of_matches(work: Work, items: Sequence[str], stores: Stores) -> list[str]:
    """The path that each shard of a split of this work is given, if that has no shards itself."""
    return [piece[0].path for piece in _matches(work, items, stores)[1]]


def counted_share(work: Work, items: Sequence[str], shard: Shard, stores: Stores) -> list[Contents]:
    """This shard's input when `count_shards` chose the number of shards.

    Shard 3 gets match 3 of the items or, if the dependency has shards itself, what the items name
    in its shard 3.
    """
    if work.shard_count:
        check_count(work, work.shard_count, shard)
        return load_selected([work.results[shard.index]], items, stores)
    contents, pieces = _matches(work, items, stores)
    check_count(work, len(pieces), shard)
    return [replace(contents, entries=pieces[shard.index])]


def all_shares(
    work: Work, items: Sequence[str], dealt_to: int | None, stores: Stores
) -> list[list[Contents]]:
    """Each shard's `dealt_share` or, without `dealt_to`, its `counted_share`, in one pass."""
    if dealt_to is None and work.shard_count:
        return [select([each], items) for each in load_results(work.results, stores, items)]
    if dealt_to is None:
        contents, matches = _matches(work, items, stores)
        return [[replace(contents, entries=piece)] for piece in matches]
    whole, loaded = (
        list(filter(_deals_directories, items)),
        load_selected(work.results, items, stores),
    )
    pieces = [(n, piece) for n, each in enumerate(loaded) for piece in _pieces(each, whole)]
    return [
        [
            replace(loaded[number], entries=[entry for _, piece in own for entry in piece])
            for number, own in groupby(pieces[slice(*_bounds(len(pieces), shard))], itemgetter(0))
        ]
        for shard in (Shard(index, dealt_to) for index in range(dealt_to))
    ]


def _bounds(pieces: int, shard: Shard) -> tuple[int, int]:
    """The numbers of a shard's first piece, and of the next shard's."""
    start, end = (-(-pieces * index // shard.count) for index in (shard.index, shard.index + 1))
    return start, end


def check_count(work: Work, count: int, shard: Shard) -> None:
    if count != shard.count:
        raise BadData(
            f"this run has {counted(shard.count, 'shard')}, but {quoted(work.name)} now falls into "
            f"{count:,}: it was replaced meanwhile.",
            "Submit again.",
        )


def _matches(work: Work, items: Sequence[str], stores: Stores) -> tuple[Contents, list[Piece]]:
    (contents,) = load_selected(work.results, items, stores)
    pieces = _pieces(contents, items)
    if not 0 < len(pieces) <= MOST_SHARDS:
        cure = "Set `shards` to deal them out to fewer" if pieces else "Check its items"
        raise BadData(
            f"the split of {quoted(work.name)} has {len(pieces):,} matches, but a work has from 1 "
            f"to {MOST_SHARDS:,} shards.",
            f"{cure}.",
        )
    return contents, pieces


def dealt_share(work: Work, items: Sequence[str], shard: Shard, stores: Stores) -> list[Contents]:
    """This shard's input when the user chose the number of shards.

    Ten pieces go to three shards as 0-3, 4-6 and 7-9. Neighbours stay together because they share
    the frames of a pack.
    """
    whole = list(filter(_deals_directories, items))
    known: dict[int, Contents] = {}
    counts = _counts_from_records(work.results, items) if work.shard_count else None
    if counts is None:
        known = dict(enumerate(load_selected(work.results, items, stores)))
        counts = [len(_pieces(contents, whole)) for contents in known.values()]
    firsts = list(accumulate(counts, initial=0))
    start, end = _bounds(firsts[-1], shard)
    touched = [n for n in range(len(counts)) if max(firsts[n], start) < min(firsts[n + 1], end)]
    if not known:
        loaded = load_results([work.results[number] for number in touched], stores, items)
        known = {n: chosen_in(each, items) for n, each in zip(touched, loaded, strict=True)}
    shares = []
    for number in touched:
        pieces, first = _pieces(known[number], whole), firsts[number]
        if len(pieces) != counts[number]:
            raise BadData(
                f"the record of {known[number].owner} disagrees with its manifest.",
                "Run that work again.",
            )
        entries = chain.from_iterable(pieces[max(start - first, 0) : end - first])
        shares.append(replace(known[number], entries=list(entries)))
    return shares


def _deals_directories(item: str) -> bool:
    return "*" in item and item.removesuffix("?").endswith("/")


def _pieces(contents: Contents, whole: Sequence[str]) -> list[Piece]:
    """A match of `whole` is one piece, contents and all.

    Outside those, each file, link and empty directory is a piece.
    """
    heads = matches_in(contents, whole) if whole else set()
    parents = {entry.parent for entry in contents.entries}
    pieces: list[Piece] = []
    piece_of: dict[str, Piece] = {}
    for entry in contents.entries:  # a directory comes before its contents
        piece = piece_of.get(entry.parent)
        if piece is None:
            if entry.path in parents and entry.path not in heads:
                continue
            pieces.append(piece := [])
        piece.append(entry)
        if entry.kind == "dir":
            piece_of[entry.path] = piece
    # A manifest has links in the order in which they were put, which no digest covers.
    return sorted(pieces, key=lambda piece: piece[0].path.split("/"))


def _counts_from_records(results: Sequence[Result], items: Sequence[str]) -> list[int] | None:
    """How many pieces each shard of the dependency has, or None if the records cannot tell.

    Without this, every shard of the split would read every manifest: for 300 shards of 1,000 files,
    300 requests and 3 s of parsing in each, where one or two manifests are needed.
    """
    counts, unmatched = [], {item for item in items if not item.endswith("?")}
    for result in results:
        of_artifact: dict[str, int] = {}
        for item in items:
            found = _count_in_record(result, item)
            if found is None or any(of_artifact.setdefault(k, n) != n for k, n in found.items()):
                return None
            if any(found.values()):
                unmatched.discard(item)
        counts.append(sum(of_artifact.values()))
    return None if unmatched else counts


def _count_in_record(result: Result, item: str) -> dict[str, int] | None:
    """For each artifact that the item reaches, how many pieces it names there."""
    top = {name.rstrip("/"): name.endswith("/") for name in result.artifacts}
    directories = [name for name, is_directory in top.items() if is_directory]
    head, _, rest = item.removeprefix("./").partition("/")
    if head == ANY_DEPTH:
        return None
    is_inside = rest not in ("", "?")
    if is_inside and rest not in ("*", "*?"):
        return None if may_name(item, directories) else {}
    named = match_items([f"{head}/" if is_inside else item], top)[0]
    if _deals_directories(item) or not any(top[name] for name in named):
        return dict.fromkeys(named, 1)
    listed = result.record.get("leaves")
    if not isinstance(listed, list) or [*map(type, listed)] != [int] * len(directories):
        return None
    leaves = dict(zip(directories, listed, strict=True))
    # An empty directory is itself dealt out, if it is what the item names.
    return {name: max(leaves.get(name, 1), not is_inside) for name in named}
