"""A run as a Job, and a Job as the status of a run."""

import copy
import hashlib
import json
import re
from datetime import datetime
from typing import Literal

from linkwork.core.names import Key
from linkwork.core.text import iso_time
from linkwork.model.definition import Resource
from linkwork.pipeline.runner import Run, RunStatus
from linkwork.runners.kubernetes.inject import name_secrets
from linkwork.step.settings import run_setting

SELECTOR = "linkwork/run"
_KEPT_SECONDS = 86400
_LEAST_KEPT_SECONDS = 60  # a Job that vanished before its end was seen would count as cancelled
_LABEL_VALUE = re.compile(r"[0-9a-zA-Z]([0-9a-zA-Z_.-]{0,61}[0-9a-zA-Z])?")


def job_of(run: Run, template: Resource, goal: Key | None) -> Resource:
    """Its name follows from the run's id, so Kubernetes allows only one of them."""
    job, work = copy.deepcopy(template), run.definition.work
    spec, metadata = job["spec"], job.get("metadata", {})
    labels = {"linkwork/target": _label(run.target), "linkwork/work": _label(work)}
    pod = spec["template"]
    pod["metadata"]["labels"] = (pod["metadata"].get("labels") or {}) | labels
    # The downward API hands an annotation over as it is: no shell, and no $(VAR) expansion.
    pod["metadata"]["annotations"]["linkwork/target"] = run.target
    name_secrets(pod)
    for container in pod["spec"].get("initContainers", ()):
        if container["name"] == "lw-prepare":
            container.setdefault("env", []).append(
                {"name": "LW_RUN", "value": run_setting(run.tag)}
            )
    if shards := run.shards:
        pod["metadata"]["annotations"]["linkwork/shards"] = str(shards)
        spec |= {"completionMode": "Indexed", "completions": shards}
        spec.setdefault("parallelism", shards)
    kept = spec.get("ttlSecondsAfterFinished", _KEPT_SECONDS)
    spec["ttlSecondsAfterFinished"] = max(kept, _LEAST_KEPT_SECONDS)
    notes = {
        "linkwork/target": run.target,
        "linkwork/work": work,
        "linkwork/replaces": iso_time(run.replaces_since) if run.replaces_since else "",
        "linkwork/goal": json.dumps(goal) if goal else "",
    }
    metadata = {
        "name": f"lw-{work.lower().replace('_', '-')[:24]}-{run.id}",
        "labels": metadata.get("labels", {}) | labels | {SELECTOR: run.key},
        "annotations": metadata.get("annotations", {}) | notes,
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _label(name: str) -> str:
    return name if _LABEL_VALUE.fullmatch(name) else hashlib.sha256(name.encode()).hexdigest()[:40]


def failure_of(job: Resource) -> str | None:
    """Kubernetes' own words for why the Job failed."""
    failed = _conditions(job).get("Failed")
    return f"{failed.get('reason')}: {failed.get('message')}." if failed else None


def status_of(job: Resource) -> RunStatus | None:
    """None for a Job that has our label, but that we did not make."""
    metadata = job["metadata"]
    try:
        notes = metadata["annotations"]
        replaces, goal = notes["linkwork/replaces"], notes["linkwork/goal"]
        return RunStatus(
            uid=metadata["uid"],
            id=metadata["name"].rpartition("-")[2],
            key=metadata["labels"][SELECTOR],
            target=notes["linkwork/target"],
            work=notes["linkwork/work"],
            state=_state_of(job),
            shards=job["spec"].get("completions") or 1,
            job=metadata["name"],
            replaces_since=datetime.fromisoformat(replaces) if replaces else None,
            goal=tuple(json.loads(goal)) if goal else None,
        )
    except (KeyError, ValueError, TypeError):
        return None


def _state_of(job: Resource) -> Literal["queued", "running", "complete", "failed"]:
    holds = _conditions(job)
    if "Failed" in holds:
        return "failed"
    if "Complete" in holds:
        return "complete"
    return "running" if job.get("status", {}).get("ready") else "queued"


def _conditions(job: Resource) -> dict[str, Resource]:
    listed = job.get("status", {}).get("conditions") or ()
    return {each["type"]: each for each in listed if each["status"] == "True"}
