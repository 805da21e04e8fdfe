"""Builds the Job for a run, and reads a run's status back from its Job."""

import copy
import hashlib
import json
import re
from dataclasses import replace
from datetime import datetime
from typing import Literal

from linkwork.core.names import Key
from linkwork.core.text import iso_time
from linkwork.model.definition import Resource
from linkwork.pipeline.runner import Run, RunStatus
from linkwork.runners.kubernetes.component import PREPARE
from linkwork.runners.kubernetes.inject import list_secret_variables
from linkwork.step.settings import run_setting

SELECTOR = "linkwork/run"
_KEPT_SECONDS = 86400
_LEAST_KEPT_SECONDS = 60  # a Job that vanished before its end was seen would count as cancelled
_OWN_INDEX = re.compile(r"\$\(JOB_COMPLETION_INDEX\)|job-completion-index")
_LABEL_VALUE = re.compile(r"[0-9a-zA-Z]([0-9a-zA-Z_.-]{0,61}[0-9a-zA-Z])?")


def job_of(run: Run, template: Resource, goal: Key | None) -> Resource:
    """The Job's name holds the run's id, so Kubernetes refuses a second Job for the same run."""
    job, work = copy.deepcopy(template), run.definition.work
    spec, metadata = job["spec"], job.get("metadata", {})
    labels = {"linkwork/target": _label(run.target), "linkwork/work": _label(work)}
    pod = spec["template"]
    pod["metadata"]["labels"] = (pod["metadata"].get("labels") or {}) | labels
    # The downward API hands an annotation over as it is: no shell, and no $(VAR) expansion.
    pod["metadata"]["annotations"]["linkwork/target"] = run.target
    list_secret_variables(pod)
    # Kubernetes cannot leave an index out, so the pods are numbered anew. A template that reads
    # its pod's own index gets all its pods, and prepare skips the programs that need not run.
    is_subset = run.reused and not _OWN_INDEX.search(json.dumps(template))
    tag = replace(run.tag, indexes=run.indexes if is_subset else None)
    for container in pod["spec"].get("initContainers", ()):
        if container["name"] == PREPARE:
            container.setdefault("env", []).append({"name": "LW_RUN", "value": run_setting(tag)})
    if shards := run.shards:
        pod["metadata"]["annotations"]["linkwork/shards"] = str(shards)
        pods = len(tag.indexes) if tag.indexes else shards
        spec |= {"completionMode": "Indexed", "completions": pods}
        spec["parallelism"] = min(spec.get("parallelism", pods), pods)
        if "maxFailedIndexes" in spec:
            spec["maxFailedIndexes"] = min(spec["maxFailedIndexes"], pods)
    kept = spec.get("ttlSecondsAfterFinished", _KEPT_SECONDS)
    spec["ttlSecondsAfterFinished"] = max(kept, _LEAST_KEPT_SECONDS)
    annotations = {
        "linkwork/target": run.target,
        "linkwork/work": work,
        "linkwork/replaces": iso_time(run.replaces_since) if run.replaces_since else "",
        "linkwork/goal": json.dumps(goal) if goal else "",
        "linkwork/goal-hash": run.goal_hash,
        "linkwork/setup": run.definition.setup,
    }
    metadata = {
        "name": f"lw-{work.lower().replace('_', '-')[:24]}-{run.id}",
        "labels": metadata.get("labels", {}) | labels | {SELECTOR: run.key},
        "annotations": metadata.get("annotations", {}) | annotations,
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _label(name: str) -> str:
    """The name itself if a label may hold it, and otherwise its hash."""
    return name if _LABEL_VALUE.fullmatch(name) else hashlib.sha256(name.encode()).hexdigest()[:40]


def failure_message(job: Resource) -> str | None:
    """Kubernetes' own words for why the Job failed."""
    failed = _true_conditions(job).get("Failed")
    return f"{failed.get('reason')}: {failed.get('message')}." if failed else None


def status_of(job: Resource) -> RunStatus | None:
    """None for a Job that has our label, but that we did not make."""
    metadata = job["metadata"]
    try:
        annotations = metadata["annotations"]
        replaces, goal = annotations["linkwork/replaces"], annotations["linkwork/goal"]
        return RunStatus(
            uid=metadata["uid"],
            id=metadata["name"].rpartition("-")[2],
            key=metadata["labels"][SELECTOR],
            target=annotations["linkwork/target"],
            work=annotations["linkwork/work"],
            state=_state_of(job),
            shards=job["spec"].get("completions") or 1,
            job=metadata["name"],
            replaces_since=datetime.fromisoformat(replaces) if replaces else None,
            goal=tuple(json.loads(goal)) if goal else None,
            goal_hash=annotations.get("linkwork/goal-hash", ""),
            setup=annotations.get("linkwork/setup", ""),
        )
    except (KeyError, ValueError, TypeError):
        return None


def _state_of(job: Resource) -> Literal["queued", "running", "complete", "failed"]:
    conditions = _true_conditions(job)
    if "Failed" in conditions:
        return "failed"
    if "Complete" in conditions:
        return "complete"
    return "running" if job.get("status", {}).get("ready") else "queued"


def _true_conditions(job: Resource) -> dict[str, Resource]:
    listed = job.get("status", {}).get("conditions") or ()
    return {each["type"]: each for each in listed if each["status"] == "True"}
