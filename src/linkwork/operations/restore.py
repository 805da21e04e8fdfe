"""`lw restore`: downloads an earlier result, publishes it again, and pins it."""

import secrets
from dataclasses import replace

from linkwork.artifacts.download import Delivery, download
from linkwork.artifacts.loading import check_whole, load_result, manifest_of
from linkwork.artifacts.manifest import record_in
from linkwork.artifacts.outputs import Outputs
from linkwork.artifacts.scan import scan_paths
from linkwork.artifacts.temporary import temporary_directory
from linkwork.core.errors import BadData, MissingObject, Unavailable
from linkwork.core.progress import Progress
from linkwork.core.text import quoted
from linkwork.ledger.commit import Outcome
from linkwork.ledger.history import HistoryEntry, find_in_history
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import RunTag
from linkwork.model.record import Result, parse_inputs
from linkwork.model.work import Work
from linkwork.step.plan import Plan
from linkwork.step.publish import check_publishable, commit, draft_of
from linkwork.stores.connect import Stores
from linkwork.stores.encoding import plain


def restore_result(past: HistoryEntry, stores: Stores, progress: Progress) -> None:
    ledger, work = Ledger(stores), past.work
    if past.replaced is None:
        ledger.pin(work, is_pinned=True)
        return
    for result in work.results:  # all first, so that a damaged shard leaves no others staged
        try:
            check_whole(result, stores)
        except BadData as error:
            find_in_history(ledger.read(result.target), work.name, past.id)  # gc may have come
            raise BadData(
                f"that result cannot be restored: {error.cause}", "Pick another."
            ) from None
    run_id = secrets.token_hex(10)  # makes its shards one set
    for result in work.results:
        try:
            outcome = _copy(result, work.name, run_id, stores, progress)
        except MissingObject:
            find_in_history(ledger.read(result.target), work.name, past.id)  # gc may have come
            raise
        is_last = result is work.results[-1]
        if outcome is not Outcome.COMMITTED and (is_last or outcome is not Outcome.STAGED):
            raise Unavailable(
                f"work {quoted(work.name)} was replaced or removed meanwhile, so nothing was "
                "restored.",
                "Run the command again.",
            )


def _copy(result: Result, work: str, run_id: str, stores: Stores, progress: Progress) -> Outcome:
    is_at_hand = "inputs" in result.record
    record = plain(result.record) if is_at_hand else record_in(manifest_of(result, stores))
    run = RunTag(run_id, record.get("recipe"), record.get("in_image") is False)
    attempt = Ledger(stores).begin(result.target, work, record["version"], result.shard, run)
    present = Work.of(work, check_publishable(attempt, stores).readable_results(work))
    contents = load_result(result, stores)
    linked = {entry.path.partition("/")[0] for entry in contents.entries if entry.bucket}
    links = [entry for entry in contents.entries if entry.path.partition("/")[0] in linked]
    own = [entry for entry in contents.entries if entry.path.partition("/")[0] not in linked]
    with temporary_directory("lw-restore-") as held:
        directory = held / "files"
        download([Delivery(replace(contents, entries=own))], directory, stores, progress)
        top = directory / contents.mount
        outputs = Outputs(scan_paths([top / each.path for each in own if not each.parent]), links)
        plan = Plan(attempt, parse_inputs(record), matrix=record.get("matrix", {}))
        draft = draft_of(plan, outputs, record["metadata"])
        sheet, is_source = present.sheet if present else None, record.get("source") is True
        draft = replace(draft, is_pinned=True, is_source=is_source, sheet=sheet)
        return commit(draft, outputs, stores, progress)
