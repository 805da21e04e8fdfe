"""Sources: the results of `lw put` and `lw import`, which nothing can make again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from shlex import join
from typing import Any, Literal

from linkwork.artifacts.catalog import Contents
from linkwork.artifacts.loading import check_sizes, load_result
from linkwork.artifacts.outputs import Outputs, digest_of
from linkwork.core.errors import BadData, Unavailable
from linkwork.core.log import logger
from linkwork.core.progress import Progress
from linkwork.core.text import listing, quoted
from linkwork.ledger.commit import Outcome
from linkwork.ledger.history import SHOWN_DIGITS
from linkwork.ledger.journal import Journal
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import Attempt
from linkwork.model.draft import Draft
from linkwork.model.work import Work
from linkwork.step.plan import Plan
from linkwork.step.publish import check_publishable, commit, draft_of, pinned, tell_of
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


@dataclass(frozen=True)
class Put:
    fate: Literal["new", "changed", "unchanged", "pinned"]
    draft: Draft
    loss: str | None = None  # which files the new result lacks, and the way back


def store_source(
    attempt: Attempt,
    outputs: Outputs,
    metadata: Mapping[str, Any],
    stores: Stores,
    progress: Progress,
    *,
    sheet: str | None = None,
) -> Put:
    """Stores files as a source, unless they are already there or the present result is pinned.

    Without a `sheet`, the new result belongs to the sheet of the result that it replaces.
    """
    ledger = Ledger(stores)
    present = Work.of(attempt.work, ledger.read(attempt.target).readable_results(attempt.work))
    sheet = sheet or (present.sheet if present else None)
    draft = replace(draft_of(Plan(attempt), outputs, metadata), is_source=True, sheet=sheet)
    contents = _contents_of(present, stores) if present else None
    if present:
        is_same = contents is not None and _is_already(present, contents, draft, outputs, stores)
        if is_same or present.is_pinned:
            if present.sheet != sheet:
                ledger.note_sheet(present, sheet)
            return Put("unchanged" if is_same else "pinned", draft)
    check_publishable(attempt, stores)
    outcome = commit(draft, outputs, stores, progress)
    if outcome is Outcome.PINNED:
        return Put("pinned", draft)
    if outcome is not Outcome.COMMITTED:
        raise Unavailable(
            f"work {quoted(attempt.work)} on target {quoted(attempt.target)} was replaced or "
            "removed meanwhile, so these files were not stored.",
            "Run the command again.",
        )
    if present is None:
        return Put("new", draft)
    return Put("changed", draft, _loss(present, contents, outputs))


def _contents_of(work: Work, stores: Stores) -> Contents | None:
    try:
        return load_result(work.newest, stores) if work.newest.stored else None
    except BadData:  # its manifest is lost, which is a reason to put it again
        return None


def _is_already(
    present: Work, contents: Contents, draft: Draft, outputs: Outputs, stores: Stores
) -> bool:
    """Whether the present result is exactly this one, with the same links and no object missing."""
    result = present.newest
    ours = draft.attempt.version, draft.size, draft.metadata
    if (result.version, present.size, result.metadata) != ours:
        return False
    if not (present.is_source or present.is_pinned):
        return False
    addresses = {entry.path: entry.url for entry in outputs.linked if entry.bucket}
    if addresses != {entry.path: entry.url for entry in contents.entries if entry.bucket}:
        return False
    outputs.hash_files()
    if present.digest != digest_of(outputs.entries, draft.metadata):
        return False
    try:
        check_sizes(contents, stores)
    except BadData:
        return False
    return True


def _loss(earlier: Work, contents: Contents | None, outputs: Outputs) -> str | None:
    """A warning that names the files that the new result lacks, and how to get them back."""
    kept = {"", *(entry.path for entry in outputs.entries)}
    labels = (label for result in earlier.results for label in result.artifacts)
    if contents and not earlier.shard_count:  # of a directory that is gone, only its name
        labels = (entry.label for entry in contents.entries if entry.parent in kept)
    if not (gone := {label for label in labels if label.rstrip("/") not in kept}):
        return None
    target, name, id = earlier.newest.target, earlier.name, earlier.identity.attempt
    loss = f"work {quoted(name)} on target {quoted(target)} no longer holds {listing(gone)}."
    if id is None or earlier.incomplete_reason:
        return loss
    return f"{loss} To go back, run `{join(['lw', 'restore', target, name, id[:SHOWN_DIGITS]])}`."
