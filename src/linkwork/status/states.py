"""One word for where a work stands, from its record and its latest attempts."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from linkwork.model.record import Fields
from linkwork.status.overview import Overview, TargetStatus, WorkStatus
from linkwork.stores.ports import ACTIVE_STAGES

State = Literal["current", "stale", "incomplete", "missing", "waiting", "running", "failed"]


@dataclass(frozen=True, kw_only=True)
class Status:
    """Where one work stands on one target, and why."""

    target: str
    work: str
    state: State
    reason: str | None = None


def statuses(found: TargetStatus, defined: Iterable[str], overview: Overview) -> dict[str, Status]:
    """Of the works that are defined, and of any other that has a result or an attempt."""
    target, recorded = found.document.target, {each.name: each for each in found.works}
    attempts: dict[str, list[Fields]] = {}
    for row in found.notable_attempts:
        if row["stage"] == "unfinished":
            row = row | {"stage": overview.stage_by_log(found.document, row["attempt"])}
        attempts.setdefault(whole_work(row["work"]), []).append(row)
    judged = {
        work: _judge(recorded.get(work), attempts.get(work, []))
        for work in (*defined, *recorded, *attempts)
    }
    return {
        work: Status(target=target, work=work, state=state, reason=reason)
        for work, (state, reason) in judged.items()
    }


def whole_work(name: str) -> str:
    """The work of which a record or an attempt may be one shard."""
    return re.sub(r"-[0-9]+\Z", "", name)


def _judge(recorded: WorkStatus | None, attempts: list[Fields]) -> tuple[State, str | None]:
    if any(row["stage"] in ACTIVE_STAGES for row in attempts):
        return "running", None
    failure = next((_cause(row) for row in attempts if row["stage"] in ("failed", "lost")), None)
    if recorded and not (recorded.problem or recorded.stale):
        return "current", failure and f"a later attempt failed: {failure}"
    if failure:
        return "failed", failure
    if recorded is None:
        return "missing", None
    return ("incomplete", recorded.problem) if recorded.problem else ("stale", recorded.stale)


def _cause(row: Fields) -> str:
    shard = re.search(r"-([0-9]+)\Z", row["work"])
    cause = row.get("error") or "it fell silent. Its pod or machine may be gone."
    return f"in shard {shard[1]}, {cause}" if shard else str(cause)
