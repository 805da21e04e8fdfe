"""Reads one work from many targets: first their records, then their files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from linkwork.artifacts.catalog import Unmatched, select
from linkwork.artifacts.download import Delivery, download
from linkwork.core.errors import BadData, MissingObject, NotReady
from linkwork.core.model import Gather, Input
from linkwork.core.names import key_segment
from linkwork.core.progress import Progress
from linkwork.core.settings.step import StepSettings
from linkwork.core.text import listing, printable, quoted
from linkwork.results.contents import load_results, with_what_exists
from linkwork.results.document import Document
from linkwork.results.ledger import Ledger
from linkwork.results.members import Marks, Survey, no_members
from linkwork.results.work import Result, Work
from linkwork.step.dependencies import refuse_broken_links
from linkwork.stores.connect import Stores
from linkwork.stores.encoding import plain
from linkwork.stores.ports import View

_MEMBERS_AT_ONCE = 200


@dataclass(frozen=True)
class Gathered:
    gather: Gather
    survey: Survey
    members: Sequence[Sequence[Result]]  # only as much of each as a download needs

    def as_input_of(self, reader: str, *, has_recipe: bool) -> Input:
        return self.survey.as_input_of(reader, has_recipe=has_recipe)


def gather_records(step: StepSettings, folder: Path, ledger: Ledger) -> list[Gathered]:
    """Finds the members, and writes `<work>.jsonl` into the folder."""
    gathered, gathers = [], step.wiring.gathers
    for work in dict.fromkeys(gather.work for gather in gathers):
        folder.mkdir(exist_ok=True)
        with (folder / f"{work}.jsonl").open("w", encoding="utf-8") as index:
            listed: set[str] = set()  # two patterns may share a member
            own = (gather for gather in gathers if gather.work == work)
            gathered += [_gather(gather, step, index, listed, ledger) for gather in own]
    return gathered


def _gather(
    gather: Gather, step: StepSettings, index: TextIO, listed: set[str], ledger: Ledger
) -> Gathered:
    reader, sources = step.target, tuple(step.run.sources.get(gather.work, ()) if step.run else ())
    survey, members, incomplete = Survey(gather.work, gather.pattern, sources), [], []
    for fields in ledger.matching(gather.pattern, View("work", gather.work, sources)):
        if (target := fields["id"]) == reader:
            continue
        document = Document(target, fields)
        if not (survey.admits(document) and (work := document.work(gather.work))):
            continue
        if work.shortfall:
            incomplete.append(target)
            continue
        survey.marks[target] = Marks.of(work)
        if target not in listed:
            listed.add(target)
            index.writelines(_lines_of(work))
        if gather.items:
            members.append([_slim(result) for result in work.results])
    survey.refuse_partial(reader)
    if incomplete:
        raise NotReady(
            f"{printable(str(gather))} cannot be gathered yet: it is incomplete on "
            f"{listing(incomplete)}. Run it there first."
        )
    if not survey.marks:
        raise no_members(gather, reader)
    return Gathered(gather, survey, members)


def _lines_of(work: Work) -> Iterator[str]:
    for result in work.results:
        line = {
            "target": result.target,
            "shard": result.shard.index if result.shard else None,
            "matrix": result.matrix,
            "metadata": plain(result.metadata),
        }
        yield json.dumps(line, ensure_ascii=False) + "\n"


def _slim(result: Result) -> Result:
    return replace(result, record={"artifacts": None}, inputs=(), recipe=None)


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
            _refuse_if_replaced(gathered, [results[0].target for results in some], Ledger(stores))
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
                f"{quoted(target)}, which published: {available}. End an item with ? if it may be "
                "absent."
            ) from None
        yield from (Delivery(each, f"{gather.work}/{key_segment(target)}/") for each in chosen)


def _refuse_if_replaced(gathered: Gathered, targets: Sequence[str], ledger: Ledger) -> None:
    name = gathered.gather.work
    for target in targets:
        work = ledger.read(target).work(name)
        if work is None or Marks.of(work) != gathered.survey.marks[target]:
            raise NotReady(
                f"work {quoted(name)} on target {quoted(target)} was replaced while it was being "
                "downloaded. Try again."
            ) from None
