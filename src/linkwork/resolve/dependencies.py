"""Finds the results that meet a step's dependencies, or says what is missing."""

from collections.abc import Callable, Container, Iterable
from dataclasses import dataclass

from linkwork.artifacts.catalog import Unmatched
from linkwork.core.errors import BadData, NotReady
from linkwork.core.log import logger
from linkwork.core.text import quoted
from linkwork.model.attempt import StepSettings
from linkwork.model.document import Document
from linkwork.model.skip import Skip
from linkwork.model.wiring import Dependency, Wiring
from linkwork.model.work import Work
from linkwork.resolve.references import unmet_condition, with_targets

ReadDocument = Callable[[str], Document]


@dataclass(frozen=True)
class MetDependency:
    dependency: Dependency
    work: Work

    @property
    def name(self) -> str:
        return self.dependency.name


class IsSkipped(NotReady):
    def __init__(self, step: StepSettings, reason: str) -> None:
        self.reason = reason
        subject = f"work {quoted(step.work)} on target {quoted(step.target)}"
        super().__init__(f"{subject} is to be skipped: {reason}.", "A submit marks it so.")


def wiring_on_its_target(step: StepSettings, read: ReadDocument) -> Wiring:
    """Judges `when`, and then finds out which other targets the step reads."""

    def works(names: Iterable[str]) -> dict[str, Work]:
        found = results_for(step, map(wiring.entry, names), read)
        return {name: each for name, each in found.items() if isinstance(each, Work)}

    wiring = step.wiring
    if reason := wiring.skipped_because or unmet_condition(wiring.when, works(wiring.names_judged)):
        raise IsSkipped(step, reason)
    return with_targets(wiring, step.target, works(wiring.names_for_targets))


def results_for(
    step: StepSettings, dependencies: Iterable[Dependency], read: ReadDocument
) -> dict[str, Work | Skip]:
    """By their names. A skip meets only a dependency that the step can do without."""
    met: dict[str, Work | Skip] = {}
    unmet = []
    for dependency in dependencies:
        target = dependency.target or step.target
        document = read(target)
        work, skip = document.work(dependency.work), document.skip_of(dependency.work)
        if skip and step.wiring.can_do_without(dependency):
            met[dependency.name] = skip
        elif lack := "is skipped" if skip else unmet_reason(dependency, work):
            elsewhere = "" if target == step.target else f" on target {quoted(target)}"
            advice = spelling_advice(dependency, document.record_names)
            unmet.append(f"{quoted(dependency.work)}{elsewhere} {lack}{advice}")
        elif work:
            logger().debug(
                f"{quoted(work.name)} on {quoted(target)} is met by {work.identity.attempt}"
            )
            met[dependency.name] = work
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
