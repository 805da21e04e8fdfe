"""Takes files out of one result of a work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from linkwork.artifacts.catalog import Contents, Delivery, Unmatched, find_file, select
from linkwork.artifacts.download import download
from linkwork.artifacts.loading import load_results, load_selected, with_what_exists
from linkwork.artifacts.manifest import Entry
from linkwork.core.errors import BadData, MissingObject, NotFound
from linkwork.core.log import logger
from linkwork.core.names import check_item
from linkwork.core.progress import Progress
from linkwork.core.text import quoted
from linkwork.model.record import Result
from linkwork.model.work import Work
from linkwork.operations.get.placement import Placement
from linkwork.operations.get.receipts import RECEIPTS, Mark, Receipt, Receipts
from linkwork.stores.connect import Stores


@contextmanager
def explaining(target: str, work: str, refuse_if_replaced: Callable[[], object]) -> Iterator[None]:
    try:
        yield
    except MissingObject:
        refuse_if_replaced()
        raise
    except Unmatched as error:
        raise NotFound(
            f"work {quoted(work)} on target {quoted(target)} has no file {error.items}.",
            f"It has: {error.available}.",
        ) from None


def holders_of(path: str, results: Sequence[Result]) -> list[Result]:
    return [each for each in results if not each.shard or each.shard.rest_of(path) is not None]


def find_in(results: Sequence[Result], path: str, stores: Stores) -> tuple[Contents, Entry]:
    """Reads no more of the manifest than this one file needs."""
    holders = holders_of(path, results)
    try:
        return find_file(load_results(holders, stores, [path], as_listed=True), path)
    except Unmatched as error:
        raise with_what_exists(error, results, [path], stores) from None


def download_from(
    work: Work,
    results: Sequence[Result],
    items: Sequence[str],
    directory: Path,
    stores: Stores,
    progress: Progress,
    *,
    force: bool,
    forced: str,
) -> int:
    """From some or all of the work's results. Gives the number of files.

    `forced` tells the user how to ask again with `force`.
    """
    for item in items:
        try:
            check_item(item)
        except ValueError as error:
            raise BadData(f"the item {quoted(item)} {error}.") from None
    if items:
        chosen = load_selected(results, items, stores, as_listed=True)
    else:
        chosen = select(load_results(results, stores), None)
    chosen = [_without_receipts(contents) for contents in chosen]
    receipts = Receipts(directory / RECEIPTS, work.newest.target, work.name)
    placement = Placement(_PartOf(work), chosen, directory, receipts, force=force, forced=forced)
    placement.check()
    deliveries = [Delivery(contents) for contents in chosen]
    download(deliveries, directory, stores, progress, place=placement.place)
    if not any(contents.entries for contents in chosen):
        placement.place(None)
    return sum(entry.kind == "file" for contents in chosen for entry in contents.entries)


class _PartOf:
    """What was got of the same result stays, since each `lw get` may take other items or shards."""

    def __init__(self, work: Work) -> None:
        self.layout = work.shard_count
        self._results = {
            result.shard.index if result.shard else None: result.attempt or str(result.updated)
            for result in work.results
        }

    def version_of(self, shard: int | None, entry: Entry | None) -> str:
        return self._results[shard]

    def is_earlier(self, path: str, mark: Mark, receipt: Receipt) -> bool:
        is_replaced = self._results.get(mark.shard, mark.result) != mark.result
        return is_replaced or receipt.layout != self.layout


def _without_receipts(contents: Contents) -> Contents:
    """Leaves out a `.lw-got` within the result, which would pass for this directory's own."""
    kept = [e for e in contents.entries if (contents.mount + e.path).partition("/")[0] != RECEIPTS]
    if len(kept) < len(contents.entries):
        logger().warning(f"left out {RECEIPTS}/, where `lw get` notes what it has written")
    return replace(contents, entries=kept)
