"""A list under `memory`: each size gets a Job of its own, for the shards that are left."""

from linkwork.core.errors import BadConfig
from linkwork.core.quantities import amount_of
from linkwork.core.settings.reader import parse_list
from linkwork.model.definition import Resource
from linkwork.runners.kubernetes.inject import annotations_of, program_container

MORE_MEMORY = "linkwork/more-memory"
KILLED = 137


def more_memory_of(pod_template: Resource) -> tuple[str, ...]:
    sizes = parse_list(annotations_of(pod_template).get(MORE_MEMORY) or "")
    if not all(amount_of(size) > 0 for size in sizes):
        raise BadConfig(f"a {MORE_MEMORY} that is no list of sizes.", "Write it as 8Gi;32Gi.")
    return sizes


def set_memory(job_spec: Resource, size: str | None, *, has_more: bool) -> None:
    """Gives the program that size, if any. With more to come, a kill is not tried again."""
    pod = job_spec["template"]
    main = program_container(pod)
    if size:
        for kind in ("requests", "limits"):
            main.setdefault("resources", {}).setdefault(kind, {})["memory"] = size
        for volume in (each for each in pod["spec"]["volumes"] if each["name"] == "lw-shm"):
            volume.get("emptyDir", {})["sizeLimit"] = size
    if has_more:
        codes = {"containerName": main["name"], "operator": "In", "values": [KILLED]}
        action = "FailIndex" if "backoffLimitPerIndex" in job_spec else "FailJob"
        rules = job_spec.setdefault("podFailurePolicy", {}).setdefault("rules", [])
        rules.append({"action": action, "onExitCodes": codes})
