"""The stages before and after the program, as every command runs them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from shlex import join
from typing import Any

from linkwork.artifacts.digest import digest_of
from linkwork.artifacts.outputs import Outputs
from linkwork.artifacts.reach import Reach
from linkwork.artifacts.scan import OF_A_FILE, OF_A_STEP, scan_outputs
from linkwork.artifacts.upload import upload
from linkwork.core.errors import BadData
from linkwork.core.log import logger
from linkwork.core.model import Attempt
from linkwork.core.progress import Progress
from linkwork.core.settings.step import StepSettings
from linkwork.core.text import counted, quoted, size_text
from linkwork.results.document import Document
from linkwork.results.draft import Draft
from linkwork.results.ledger import Ledger, Ticket
from linkwork.results.standing import Outcome
from linkwork.results.verification import check_whole
from linkwork.results.work import Result, Work
from linkwork.step.checkpoints import (
    CHECKPOINT_DIRECTORY,
    checkpoint_key,
    forget_what_force_rules_out,
    lay_out_checkpoint,
)
from linkwork.step.dependencies import check_dependencies, fetch_inputs
from linkwork.step.gathering import fetch_members, gather_records
from linkwork.step.metadata import read_output_metadata
from linkwork.step.plan import Checkpointing, Plan
from linkwork.step.splitting import check_count
from linkwork.step.variables import matrix_of, results_read, variables_of
from linkwork.step.workspace import Workspace
from linkwork.stores.connect import Stores
from linkwork.stores.encoding import plain


def begin(step: StepSettings, stores: Stores) -> Attempt:
    attempt = Ledger(stores).begin(step.target, step.work, step.version, step.shard, step.run)
    return replace(attempt, job=step.job, command=step.command)


def prepare(
    step: StepSettings, attempt: Attempt, workspace: Workspace, stores: Stores, progress: Progress
) -> Plan:
    document, ledger = check_publishable(attempt, stores), Ledger(stores)
    present = Work.of(step.work, document.readable_results(step.work))
    if present and present.is_pinned and not attempt.run:  # now, and not after hours of work
        raise pinned(step.target, step.work)
    reading = _Reading(step, attempt, document, workspace, stores)
    if not ledger.is_needed(attempt, reading.inputs, document, partial(_is_whole, stores)):
        logger().info(
            f"this run has already made work {quoted(attempt.work)}, so the program is skipped"
        )
        return Plan(attempt, reading.inputs, is_held=True)
    plan = reading.lay_out(progress)
    if plan.checkpoint:
        forget_what_force_rules_out(attempt, plan.checkpoint.key, document, ledger)
    return plan


def pinned(target: str, work: str) -> BadData:
    return BadData(
        f"work {quoted(work)} on target {quoted(target)} is pinned, so it stays as it is. "
        f"To replace it, first run `{join(['lw', 'pin', target, work, '--off'])}`."
    )


def _is_whole(stores: Stores, result: Result) -> bool:
    try:
        check_whole(result, stores)
    except BadData:
        return False
    return True


def rehearse(
    step: StepSettings, attempt: Attempt, workspace: Workspace, stores: Stores, progress: Progress
) -> Plan:
    """Lays out what `prepare` would, and needs no right to write."""
    document = Ledger(stores).read(step.target)
    return _Reading(step, attempt, document, workspace, stores).lay_out(progress)


class _Reading:
    """The results that an attempt reads: first which they are, and then their files."""

    def __init__(
        self,
        step: StepSettings,
        attempt: Attempt,
        document: Document,
        workspace: Workspace,
        stores: Stores,
    ) -> None:
        self._step, self._attempt, self._document = step, attempt, document
        self._workspace, self._stores = workspace, stores
        if not step.is_from_file:
            workspace.write_workflow(document.fields)
        ledger, folder, recipe = Ledger(stores), workspace.indir / "gathered", attempt.recipe
        self._met = check_dependencies(step, document, ledger)
        self._gathered = gather_records(step, folder, ledger)
        self.inputs = (
            *(need.work.as_input_of(recipe) for need in self._met),
            *(each.as_input_of(step.target, has_recipe=bool(recipe)) for each in self._gathered),
        )

    def lay_out(self, progress: Progress) -> Plan:
        step, stores, destination = self._step, self._stores, self._workspace.indir / "artifacts"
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
            indir=self._workspace.indir,
        )
        if step.is_from_file:
            self._workspace.write_workflow(_only_dependencies(step, works))
        fetch_inputs(step, self._met, destination, stores, progress)
        for each in self._gathered:
            fetch_members(each, destination, stores, progress)
        interval = step.checkpoint_interval
        return self._with_checkpoint(plan, interval, progress) if interval else plan

    def _with_checkpoint(self, plan: Plan, interval: float, progress: Progress) -> Plan:
        key, outdir = (
            checkpoint_key(plan.attempt, plan.inputs, plan.variables),
            self._workspace.outdir,
        )
        lay_out_checkpoint(plan.attempt, key, self._document, outdir, self._stores, progress)
        variables = {**plan.variables, "LW_CHECKPOINT_DIR": str(outdir / CHECKPOINT_DIRECTORY)}
        return replace(plan, variables=variables, checkpoint=Checkpointing(key, interval))


def _only_dependencies(step: StepSettings, works: Mapping[str, Work]) -> dict[str, Any]:
    """A document from which a program can read nothing whose change would go unnoticed."""
    records = {r.work: r.record for work in works.values() for r in results_read(step, work)}
    metadata = {name: record.get("metadata", {}) for name, record in records.items()}
    return {"id": step.target, "works": records, "metadata": metadata}


def check_publishable(attempt: Attempt, stores: Stores) -> Document:
    """Fails now on what would stop the commit later. Returns the document that it checked."""
    ledger = Ledger(stores)
    document = ledger.read(attempt.target)
    ledger.check_writable()
    document.result(attempt.work)
    stores.retry(partial(stores.objects.check_writable, attempt.prefix))
    return document


def publish_outputs(
    plan: Plan, reach: Reach, stores: Stores, progress: Progress, *, is_from_file: bool
) -> Outcome:
    metadata = read_output_metadata(reach.outdir / "metadata.json")
    outputs = Outputs(scan_outputs(reach, plan.outputs, OF_A_FILE if is_from_file else OF_A_STEP))
    draft = draft_of(plan, outputs, metadata)
    tell_of(outcome := commit(draft, outputs, stores, progress), draft)
    return outcome


def tell_of(outcome: Outcome, draft: Draft) -> None:
    attempt = draft.attempt
    subject = f"work {quoted(attempt.work)} on target {quoted(attempt.target)}"
    amount = f"{counted(len(draft.artifacts), 'artifact')}, {size_text(draft.size)}"
    log = logger().bind(target=attempt.target, work=attempt.work, attempt=attempt.id)
    match outcome:
        case Outcome.COMMITTED:
            log.info(f"committed {subject}: {amount}")
        case Outcome.STAGED:
            log.info(f"staged {subject}: {amount}. It appears together with the other shards.")
        case Outcome.SUPERSEDED:
            log.warning(f"a later attempt has already committed {subject}, so its result stays.")
        case Outcome.REMOVED:
            log.warning(f"{subject} was removed after this attempt began, so it stays removed.")
        case Outcome.PINNED:
            log.warning(f"{subject} was pinned after this attempt began, so its result stays.")
        case Outcome.SOURCE:
            log.warning(f"{subject} has been put as a source, which no run replaces.")


def draft_of(plan: Plan, outputs: Outputs, metadata: Mapping[str, Any]) -> Draft:
    return Draft(
        plan.attempt,
        plan.inputs,
        [entry.label for entry in outputs.top],
        sum(entry.size for entry in outputs.entries),
        metadata,
        matrix=plan.matrix,
        leaves=outputs.leaves if plan.attempt.shard else (),
        usage=plan.usage,
    )


def commit(draft: Draft, outputs: Outputs, stores: Stores, progress: Progress) -> Outcome:
    ledger = Ledger(stores)
    ticket = ledger.open_ticket(draft)
    if not isinstance(ticket, Ticket):
        return ticket
    manifest_sha256 = upload(outputs, plain(draft.account), draft.attempt.prefix, stores, progress)
    digest = digest_of(outputs.entries, draft.metadata)
    return ledger.commit(ticket, manifest_sha256, digest)
