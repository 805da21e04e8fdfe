"""The stage before the program: finds what the step reads, and lays it out."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from linkwork.artifacts.loading import check_whole
from linkwork.core.errors import BadData
from linkwork.core.log import logger
from linkwork.core.progress import Progress
from linkwork.core.text import quoted
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import Attempt, StepSettings
from linkwork.model.document import Document
from linkwork.model.record import Result
from linkwork.model.work import Work
from linkwork.resolve.dependencies import check_dependencies
from linkwork.resolve.gathers import gather_records
from linkwork.resolve.splits import check_count
from linkwork.resolve.variables import matrix_of, results_read, variables_of
from linkwork.step.checkpoints import (
    CHECKPOINT_DIRECTORY,
    checkpoint_key,
    forget_what_force_rules_out,
    lay_out_checkpoint,
)
from linkwork.step.directories import Directories
from linkwork.step.inputs import fetch_inputs, fetch_members
from linkwork.step.plan import Checkpointing, Plan
from linkwork.step.publish import check_publishable, pinned
from linkwork.stores.connect import Stores


def begin(step: StepSettings, stores: Stores) -> Attempt:
    attempt = Ledger(stores).begin(step.target, step.work, step.version, step.shard, step.run)
    return replace(attempt, job=step.job, command=step.command)


def prepare(
    step: StepSettings,
    attempt: Attempt,
    directories: Directories,
    stores: Stores,
    progress: Progress,
) -> Plan:
    document, ledger = check_publishable(attempt, stores), Ledger(stores)
    present = Work.of(step.work, document.readable_results(step.work))
    if present and present.is_pinned and not attempt.run:  # now, and not after hours of work
        raise pinned(step.target, step.work)
    reading = _Reading(step, attempt, document, directories, stores)
    if not ledger.is_needed(attempt, reading.inputs, document, partial(_is_whole, stores)):
        logger().info(
            f"this run has already made work {quoted(attempt.work)}, so the program is skipped"
        )
        return Plan(attempt, reading.inputs, is_already_made=True)
    plan = reading.lay_out(progress)
    if plan.checkpoint:
        forget_what_force_rules_out(attempt, plan.checkpoint.key, document, ledger)
    return plan


def _is_whole(stores: Stores, result: Result) -> bool:
    try:
        check_whole(result, stores)
    except BadData:
        return False
    return True


def rehearse(
    step: StepSettings,
    attempt: Attempt,
    directories: Directories,
    stores: Stores,
    progress: Progress,
) -> Plan:
    """Lays out what `prepare` would, and needs no right to write."""
    document = Ledger(stores).read(step.target)
    return _Reading(step, attempt, document, directories, stores).lay_out(progress)


class _Reading:
    """The results that an attempt reads: first which they are, and then their files."""

    def __init__(
        self,
        step: StepSettings,
        attempt: Attempt,
        document: Document,
        directories: Directories,
        stores: Stores,
    ) -> None:
        self._step, self._attempt, self._document = step, attempt, document
        self._directories, self._stores = directories, stores
        if not step.is_from_file:
            directories.write_workflow(document.fields)
        ledger, folder, recipe = Ledger(stores), directories.indir / "gathered", attempt.recipe
        self._met = check_dependencies(step, document, ledger)
        self._gathered = gather_records(step, folder, ledger)
        self.inputs = (
            *(need.work.as_input_of(recipe) for need in self._met),
            *(each.as_input_of(step.target, has_recipe=bool(recipe)) for each in self._gathered),
        )

    def lay_out(self, progress: Progress) -> Plan:
        step, stores, destination = self._step, self._stores, self._directories.indir / "artifacts"
        works = {need.work.name: need.work for need in self._met}
        if step.shard and step.wiring.has_counted_shards:
            split = works[str(step.wiring.split)]
            check_count(split, split.shard_count or step.shard.count, step.shard)
        plan = Plan(
            self._attempt,
            self.inputs,
            step.wiring.outputs,
            matrix=matrix_of(step, works),
            variables=variables_of(step, works),
            keeps_logs=step.keeps_logs,
            indir=self._directories.indir,
        )
        if step.is_from_file:
            self._directories.write_workflow(_only_dependencies(step, works))
        fetch_inputs(step, self._met, destination, stores, progress)
        for each in self._gathered:
            fetch_members(each, destination, stores, progress)
        interval = step.checkpoint_interval
        return self._with_checkpoint(plan, interval, progress) if interval else plan

    def _with_checkpoint(self, plan: Plan, interval: float, progress: Progress) -> Plan:
        key, outdir = (
            checkpoint_key(plan.attempt, plan.inputs, plan.variables),
            self._directories.outdir,
        )
        lay_out_checkpoint(plan.attempt, key, self._document, outdir, self._stores, progress)
        variables = {**plan.variables, "LW_CHECKPOINT_DIR": str(outdir / CHECKPOINT_DIRECTORY)}
        return replace(plan, variables=variables, checkpoint=Checkpointing(key, interval))


def _only_dependencies(step: StepSettings, works: Mapping[str, Work]) -> dict[str, Any]:
    """The `workflow.json` of a pipeline file's work, which holds only its dependencies."""
    records = {r.work: r.record for work in works.values() for r in results_read(step, work)}
    metadata = {name: record.get("metadata", {}) for name, record in records.items()}
    return {"id": step.target, "works": records, "metadata": metadata}
