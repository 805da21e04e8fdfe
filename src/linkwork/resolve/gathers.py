"""What a step gets of the members of its gathers: their files, and the lines of `gathered/`."""

import heapq
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, islice

from linkwork.artifacts.catalog import Delivery, Unmatched, select
from linkwork.artifacts.loading import load_results, with_what_exists
from linkwork.core.errors import BadData, NotReady
from linkwork.core.names import key_segment
from linkwork.core.text import listing, quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import RunTag, StepSettings
from linkwork.model.document import Document
from linkwork.model.record import Fields, Result
from linkwork.model.wiring import Gather, are_optional
from linkwork.model.work import Work
from linkwork.resolve.references import metadata_seen
from linkwork.resolve.surveys import MemberIds, Survey, no_members
from linkwork.stores.connect import Stores
from linkwork.stores.ports import View

LINES = ".jsonl"
_FAILED = ".failed"
_MOST_READ_ONE_BY_ONE = 500  # for more members, a scan is quicker


@dataclass
class Gathered:
    """One gather, as a step has found it."""

    gather: Gather
    survey: Survey
    candidates: Sequence[str] | None  # if the scheduler has named them
    members: list[list[Result]] = field(default_factory=list)  # only what a download needs
    incomplete: list[str] = field(default_factory=list)


def with_members(run: RunTag, surveys: Sequence[Survey]) -> RunTag:
    """Tells a step what the surveys of its gathers have found."""
    numbered = [(str(number), survey) for number, survey in enumerate(surveys)]
    return replace(
        run,
        sources={each.selection.work: each.own_sources for each in surveys if each.own_sources},
        members={number: [*each.marks] for number, each in numbered if each.selection.where},
        failed={number: each.failed for number, each in numbered if each.failed},
    )


def gather_records(
    step: StepSettings, ledger: Ledger, write: Callable[[str, str], object]
) -> list[Gathered]:
    """Finds the members. `write` gets the name of a file in `gathered/` with each of its lines."""
    run, gathered = step.run or RunTag(""), []
    for number, gather in enumerate(step.wiring.gathers):
        sources, failed = run.sources.get(gather.work, ()), run.failed.get(str(number), ())
        survey = Survey(gather.selection, tuple(sources), failed=tuple(failed))
        gathered.append(Gathered(gather, survey, run.members.get(str(number))))
    for name in sorted({gather.name for gather in step.wiring.gathers}):
        own = [each for each in gathered if each.gather.name == name]
        scans = [_members(each, step.target, ledger) for each in own]
        # In order of id, and once each, however many patterns share a member.
        for _, same in groupby(heapq.merge(*scans, key=_target_of), _target_of):
            for line in _lines_of(next(same), own[0].gather):
                write(name + LINES, line)
        if not any(each.survey.marks for each in own):
            write(name + LINES, "")
        if own[0].gather.is_partial:
            write(name + _FAILED, "".join(f"{target}\n" for target in own[0].survey.failed))
    has_any = any(each.survey.marks for each in gathered)
    for each in gathered:
        each.survey.refuse_unclear(step.target)
        if each.incomplete:
            raise NotReady(
                f"{each.gather} cannot be gathered yet: it is incomplete on "
                f"{listing(each.incomplete)}.",
                "Run it there first.",
            )
        if not (each.survey.marks or (step.run and has_any and are_optional(each.gather.items))):
            raise no_members(each.gather.selection, step.target)
    return gathered


def _target_of(work: Work) -> str:
    return work.newest.target


def documents_among(
    survey: Survey, candidates: Sequence[str] | None, ledger: Ledger, view: View
) -> Iterator[tuple[str, Fields | None]]:
    """In order of id. Without `candidates`, all that match the pattern."""
    if candidates is not None and len(candidates) <= _MOST_READ_ONE_BY_ONE:
        return ((target, ledger.fields_of(target)) for target in candidates)
    wanted = None if candidates is None else set(candidates)
    found = ((fields["id"], fields) for fields in ledger.matching(survey.selection.pattern, view))
    return (each for each in found if wanted is None or each[0] in wanted)


def _members(gathered: Gathered, reader: str, ledger: Ledger) -> Iterator[Work]:
    gather, survey = gathered.gather, gathered.survey
    view, failed = View("work", gather.work, survey.sources), set(survey.failed)
    for target, fields in documents_among(survey, gathered.candidates, ledger, view):
        if target in failed or not survey.counts(target, reader):
            continue
        document = Document(target, fields)
        if not (survey.admits(document) and (work := document.work(gather.work))):
            continue
        if work.incomplete_reason:
            gathered.incomplete.append(target)
            continue
        survey.marks[target] = MemberIds.of(work)
        if gather.items:
            gathered.members.append([_slim(result) for result in work.results])
        yield work


def _lines_of(work: Work, gather: Gather) -> Iterator[str]:
    """With sorted keys, since no digest covers their order."""
    for result in work.results:
        metadata = metadata_seen(result, gather.metadata)
        line = {
            "target": result.target,
            "shard": result.shard.index if result.shard else None,
            "matrix": dict(sorted(result.matrix.items())),
            "metadata": json.loads(json.dumps(metadata, sort_keys=True)),
        }
        yield json.dumps(line, ensure_ascii=False) + "\n"


def _slim(result: Result) -> Result:
    return replace(result, record={"artifacts": None}, inputs=(), recipe=None)


def member_deliveries(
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
        yield from (Delivery(each, f"{gather.name}/{key_segment(target)}/") for each in chosen)
