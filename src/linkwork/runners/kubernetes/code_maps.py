"""The ConfigMaps that carry a pipeline file's code to its Jobs, and an LW_STEP that is too long.

Jobs with the same code share one, and own it, so Kubernetes deletes it with the last of them.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from linkwork.core.errors import BadConfig, Failure
from linkwork.model.definition import Code, Resource
from linkwork.pipeline.runner import RunStatus
from linkwork.runners.kubernetes.api import Api
from linkwork.runners.kubernetes.render import code_map

# Not the prefix of `lw render`: those ConfigMaps must outlive every Job.
_PREFIX = "lw-job-code"


def code_map_name(code: Code) -> str:
    return f"{_PREFIX}-{code.digest}"


class CodeMaps:
    def __init__(self, api: Api, is_active: Callable[[str], bool]) -> None:
        self._api, self._is_active = api, is_active
        self._owners: dict[str, list[str]] = {}  # for each digest, the Jobs that we made owners

    @contextmanager
    def provided(self, code: Code) -> Iterator[None]:
        """Creates the ConfigMap if it is missing, and deletes it again if the block then fails."""
        created, name = None, code_map_name(code)
        if code.digest not in self._owners:
            with _explaining_refusals():
                # An empty patch tells whether it exists, even when a full quota refuses a create.
                # It also fails early for a caller who may not patch, and so could not add owners.
                if not self._api.patch("configmaps", name, {}):
                    created = self._api.create("configmaps", code_map(code, _PREFIX))
        try:
            yield
        except Failure:
            if created:
                version = created["metadata"]["resourceVersion"]
                with suppress(Failure):  # report the block's failure, not this one
                    self._api.delete("configmaps", name, resourceVersion=version)
            raise

    def add_owner(self, code: Code, job: RunStatus) -> None:
        """Also removes the owners that have finished, or the list would grow with every Job."""
        listed = self._owners.get(code.digest, [])
        active = [uid for uid in listed if self._is_active(uid)]
        owner: Resource = {"apiVersion": "batch/v1", "kind": "Job", "name": job.job, "uid": job.uid}
        leaving = [{"$patch": "delete", "uid": uid} for uid in listed if uid not in active]
        patch = {"metadata": {"ownerReferences": [owner, *leaving]}}
        with _explaining_refusals():
            if not self._api.patch("configmaps", code_map_name(code), patch):
                owned = code_map(code, _PREFIX)  # it was just deleted, with its last owner
                owned["metadata"]["ownerReferences"] = [owner]
                if not self._api.create("configmaps", owned):
                    self._api.patch("configmaps", code_map_name(code), patch)
        self._owners[code.digest] = [*active, job.uid]


@contextmanager
def _explaining_refusals() -> Iterator[None]:
    try:
        yield
    except BadConfig as error:
        raise BadConfig(
            f"the ConfigMap for the work's code or definition cannot be written. {error.cause}",
            "Let the caller create, patch and delete configmaps, as k8s/role does, or apply "
            "`lw render`.",
        ) from None
