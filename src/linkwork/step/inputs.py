"""Downloads what a step takes from its dependencies, and from the members of its gathers."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from linkwork.artifacts.catalog import Contents, Unmatched, select
from linkwork.artifacts.download import Delivery, download
from linkwork.artifacts.loading import load_result, load_results, load_selected, with_what_exists
from linkwork.core.errors import BadData, MissingObject, NotReady
from linkwork.core.names import key_segment
from linkwork.core.progress import Progress
from linkwork.core.text import quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import StepSettings
from linkwork.model.record import Result
from linkwork.model.wiring import Gather
from linkwork.model.work import Work
from linkwork.resolve.dependencies import MetDependency, lacking_items
from linkwork.resolve.gathers import Gathered, MemberIds
from linkwork.resolve.splits import counted_share, dealt_share
from linkwork.resolve.variables import with_matrix_values
from linkwork.stores.connect import Stores

_MEMBERS_AT_ONCE = 200


def fetch_inputs(
    step: StepSettings,
    met: Sequence[MetDependency],
    destination: Path,
    stores: Stores,
    progress: Progress,
) -> None:
    try:
        deliveries = [
            Delivery(contents, f"{need.work.name}/")
            for need in met
            if need.dependency.items
            for contents in _wanted(step, need, stores)
        ]
        download(deliveries, destination, stores, progress, are_inputs=True)
        results = [result for need in met for result in need.work.results]
        refuse_broken_links(deliveries, results, destination, stores)
    except MissingObject:
        refuse_if_replaced([need.work for need in met], Ledger(stores))
        raise
    if step.wiring.split:  # also for a shard that gets no file
        (destination / step.wiring.split).mkdir(exist_ok=True)


def refuse_broken_links(
    deliveries: Sequence[Delivery], results: Sequence[Result], destination: Path, stores: Stores
) -> None:
    """Fails if the items took a link but not its target. A link that was always broken may stay."""
    for delivery in deliveries:
        top, owner = destination / delivery.base, delivery.contents.owner
        links = (entry.path for entry in delivery.contents.entries if entry.kind == "link")
        if not (dangling := [path for path in links if not os.path.exists(top / path)]):
            continue
        result = next(r for r in results if (r.target, r.work) == (owner.target, owner.work))
        published = load_result(result, stores).by_path
        for path in dangling:
            target = Path(os.path.relpath(os.path.realpath(top / path), os.path.realpath(top)))
            on_the_way = (published.get(str(parent)) for parent in target.parents)
            is_left_behind = str(target) in published and not os.path.lexists(top / target)
            if is_left_behind or any(each and each.kind == "link" for each in on_the_way):
                raise BadData(
                    f"{quoted(path)} of {owner} is a link to {quoted(target)}, which this step "
                    "does not get.",
                    "Name that among the items too or, in a split, deal out a directory that "
                    "holds both.",
                )


def refuse_if_replaced(works: Sequence[Work], ledger: Ledger) -> None:
    """For a missing object: if its result has been replaced, gc took it, and a retry will work."""
    for work in works:
        now = ledger.read(work.newest.target).work(work.name)
        if now is None or now.identity != work.identity:
            raise NotReady(
                f"work {quoted(work.name)} was replaced while it was being downloaded.",
                "Try again.",
            ) from None


def _wanted(step: StepSettings, need: MetDependency, stores: Stores) -> list[Contents]:
    name, items = need.work.name, need.dependency.items
    if step.shard and step.wiring.matrix:
        items = with_matrix_values(items, step.wiring.matrix.combination(step.shard.index))
    try:
        if step.shard and step.wiring.split == name:
            share = counted_share if step.wiring.has_counted_shards else dealt_share
            return share(need.work, items, step.shard, stores)
        return load_selected(need.work.results, items, stores)
    except Unmatched as error:
        raise lacking_items(error, step.work, name, is_from_file=step.is_from_file) from None


def fetch_members(
    gathered: Gathered, destination: Path, stores: Stores, progress: Progress
) -> None:
    gather, members = gathered.gather, gathered.members
    for start in range(0, len(members), _MEMBERS_AT_ONCE):
        some = members[start : start + _MEMBERS_AT_ONCE]
        try:
            deliveries = list(_deliveries(gather, some, stores))
            download(deliveries, destination, stores, progress, are_inputs=True)
            refuse_broken_links(deliveries, list(chain(*some)), destination, stores)
        except MissingObject:
            _refuse_if_member_replaced(
                gathered, [results[0].target for results in some], Ledger(stores)
            )
            raise
    if gather.items:  # also where every item is optional and absent
        for target in gathered.survey.marks:
            (destination / gather.work / key_segment(target)).mkdir(parents=True, exist_ok=True)


def _deliveries(
    gather: Gather, members: Sequence[Sequence[Result]], stores: Stores
) -> Iterator[Delivery]:
    everything = [result for results in members for result in results]
    loaded = iter(load_results(everything, stores, gather.items))
    for results in members:
        target = results[0].target
        try:
            chosen = select(list(islice(loaded, len(results))), gather.items)
        except Unmatched as error:
            available = with_what_exists(error, results, gather.items, stores).available
            raise BadData(
                f"the gather needs {error.items} from {quoted(gather.work)} on target "
                f"{quoted(target)}, which published: {available}.",
                "End an item with ? if it may be absent.",
            ) from None
        yield from (Delivery(each, f"{gather.work}/{key_segment(target)}/") for each in chosen)


def _refuse_if_member_replaced(gathered: Gathered, targets: Sequence[str], ledger: Ledger) -> None:
    name = gathered.gather.work
    for target in targets:
        work = ledger.read(target).work(name)
        if work is None or MemberIds.of(work) != gathered.survey.marks[target]:
            raise NotReady(
                f"work {quoted(name)} on target {quoted(target)} was replaced while it was being "
                "downloaded.",
                "Try again.",
            ) from None
