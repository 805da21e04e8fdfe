"""Adds a result without a program, and tells what a removal would take."""

from collections.abc import Mapping, Sequence
from typing import Any

from linkwork.artifacts.outputs import Outputs
from linkwork.core.log import logger
from linkwork.core.progress import Progress
from linkwork.core.text import quoted
from linkwork.results.document import Document
from linkwork.results.journal import Journal
from linkwork.results.ledger import Ledger
from linkwork.results.standing import Outcome
from linkwork.results.traces import surplus_logs, traces_in, works_with_a_checkpoint
from linkwork.step.sources import store_source
from linkwork.step.stages import pinned, tell_of
from linkwork.stores.connect import Stores


def put_files(
    target: str,
    work: str,
    version: str,
    paths: Sequence[str],
    metadata: Mapping[str, Any],
    stores: Stores,
    progress: Progress,
) -> None:
    outputs = Outputs.named(paths, stores)
    attempt = Ledger(stores).begin(target, work, version)
    with Journal(stores.journal, attempt, "publishing", progress):
        put = store_source(attempt, outputs, metadata, stores, progress)
        if put.fate == "pinned":
            raise pinned(target, work)
    if put.fate == "unchanged":
        logger().info(f"work {quoted(work)} on target {quoted(target)} already holds exactly this")
    else:
        tell_of(Outcome.COMMITTED, put.draft)
    if put.loss:
        logger().warning(put.loss)


def works_to_remove(document: Document, work: str | None, ledger: Ledger) -> list[str]:
    known = [*document.record_names]
    if document.checkpoints or document.logs:
        now = ledger.now()
        freed = surplus_logs(document, now)
        logged = (trace.work for trace in traces_in(document, "logs") if trace.id not in freed)
        known = [*dict.fromkeys([*known, *works_with_a_checkpoint(document, now), *logged])]
    if work is not None and work not in known:
        raise document.no_such_work(work)
    return known if work is None else [work]
