"""Finds the results that meet a step's dependencies, or says what is missing."""

from collections.abc import Callable, Container
from dataclasses import dataclass

from linkwork.artifacts.catalog import Unmatched
from linkwork.core.errors import BadData, NotReady
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.model.attempt import StepSettings
from linkwork.model.document import Document
from linkwork.model.wiring import Dependency
from linkwork.model.work import Work


@dataclass(frozen=True)
class MetDependency:
    dependency: Dependency
    work: Work


def check_dependencies(step: StepSettings, read: Callable[[str], Document]) -> list[MetDependency]:
    met, unmet = [], []
    for dependency in step.dependencies:
        target = dependency.target or step.target
        work = read(target).work(dependency.work)
        if lack := unmet_reason(dependency, work):
            elsewhere = "" if target == step.target else f" on target {quoted(target)}"
            advice = spelling_advice(dependency, read(target).record_names)
            unmet.append(f"{quoted(dependency.work)}{elsewhere} {lack}{advice}")
        elif work:
            logger().debug(
                f"{quoted(work.name)} on {quoted(target)} is met by {work.identity.attempt}"
            )
            met.append(MetDependency(dependency, work))
    if unmet:
        raise NotReady(
            f"work {quoted(step.work)} cannot start on target {quoted(step.target)}: "
            f"{'; '.join(unmet)}.",
            f"Run {'those' if len(unmet) > 1 else 'that'} first.",
        )
    return met


def spelling_advice(dependency: Dependency, works: Container[str]) -> str:
    """`a_b` means version b of a, which surprises whoever has a work of that name."""
    joined = f"{dependency.work}_{dependency.version}"
    if dependency.version and joined in works:
        return f" (for the work {quoted(joined)}, write {quoted(joined + ':')})"
    return ""


def lacking_items(error: Unmatched, reader: str, work: str, *, is_from_file: bool) -> BadData:
    place = "its `depends`" if is_from_file else f"LW_DEPENDS_{work}, or its line in LW_DEPENDS"
    return BadData(
        f"work {quoted(reader)} needs {error.items} from {quoted(work)}, which published: "
        f"{error.available}.",
        f"Check {place}.",
    )


def unmet_reason(dependency: Dependency, work: Work | None) -> str | None:
    """Why the work does not meet the dependency, or None if it does."""
    if work is None:
        return "has no result"
    if dependency.version not in (None, work.newest.version):
        return f"has version {quoted(work.newest.version)}, not {quoted(dependency.version)}"
    return work.incomplete_reason
