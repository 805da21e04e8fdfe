"""Checks a step's dependencies, and downloads what it asks of them."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from linkwork.artifacts.catalog import Contents, Unmatched
from linkwork.artifacts.download import Delivery, download
from linkwork.core.errors import BadData, MissingObject, NotReady
from linkwork.core.log import logger
from linkwork.core.model import Dependency
from linkwork.core.progress import Progress
from linkwork.core.settings.step import StepSettings
from linkwork.core.text import quoted
from linkwork.results.contents import load_result, load_selected
from linkwork.results.currency import shortfall
from linkwork.results.document import Document
from linkwork.results.ledger import Ledger
from linkwork.results.work import Result, Work
from linkwork.step.splitting import counted_share, dealt_share
from linkwork.step.variables import with_matrix_values
from linkwork.stores.connect import Stores


@dataclass(frozen=True)
class Met:
    dependency: Dependency
    work: Work


def check_dependencies(step: StepSettings, own: Document, ledger: Ledger) -> list[Met]:
    documents = {own.target: own}
    met, unmet = [], []
    for dependency in step.dependencies:
        target = dependency.target or own.target
        if target not in documents:
            documents[target] = ledger.read(target)
        work = documents[target].work(dependency.work)
        if lack := shortfall(dependency, work):
            elsewhere = "" if target == own.target else f" on target {quoted(target)}"
            advice = spelling_advice(dependency, documents[target].record_names)
            unmet.append(f"{quoted(dependency.work)}{elsewhere} {lack}{advice}")
        elif work:
            logger().debug(
                f"{quoted(work.name)} on {quoted(target)} is met by {work.identity.attempt}"
            )
            met.append(Met(dependency, work))
    if unmet:
        raise NotReady(
            f"work {quoted(step.work)} cannot start on target {quoted(step.target)}: "
            f"{'; '.join(unmet)}. Run {'those' if len(unmet) > 1 else 'that'} first."
        )
    return met


def spelling_advice(dependency: Dependency, works: Container[str]) -> str:
    """`a_b` means version b of a, which surprises whoever has a work of that name."""
    joined = f"{dependency.work}_{dependency.version}"
    if dependency.version and joined in works:
        return f" (for the work {quoted(joined)}, write {quoted(joined + ':')})"
    return ""


def fetch_inputs(
    step: StepSettings, met: Sequence[Met], destination: Path, stores: Stores, progress: Progress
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
    """A link came without its target. One that led nowhere when it was published may stay so."""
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
                    "does not get. Name that among the items too or, in a split, deal out a "
                    "directory that holds both."
                )


def refuse_if_replaced(works: Sequence[Work], ledger: Ledger) -> None:
    """An object that gc took from a replaced result is no damage: the next try will work."""
    for work in works:
        now = ledger.read(work.newest.target).work(work.name)
        if now is None or now.identity != work.identity:
            raise NotReady(
                f"work {quoted(work.name)} was replaced while it was being downloaded. Try again."
            ) from None


def _wanted(step: StepSettings, need: Met, stores: Stores) -> list[Contents]:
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


def lacking_items(error: Unmatched, reader: str, work: str, *, is_from_file: bool) -> BadData:
    place = "its `depends`" if is_from_file else f"LW_DEPENDS_{work}, or its line in LW_DEPENDS"
    return BadData(
        f"work {quoted(reader)} needs {error.items} from {quoted(work)}, which published: "
        f"{error.available}. Check {place}."
    )
