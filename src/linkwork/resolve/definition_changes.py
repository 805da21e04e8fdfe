"""Compares a result with its work's present definition."""

from linkwork.core.text import counted, printable, quoted
from linkwork.model.definition import Expectation
from linkwork.model.document import Provenance
from linkwork.model.record import FORMAT, Input
from linkwork.model.wiring import PLACEHOLDER, Wiring
from linkwork.model.work import Work
from linkwork.resolve.image_changes import image_difference

_PARTS_OF_A_RECIPE = {
    "run": "its command",
    "code": "its code",
    "env": "its env",
    "version": "its version",
    "wiring": "what it reads or writes",
    "hidden": "what it reads or writes",
}


def difference_from_definition(
    made: Provenance, work: Work | None, expected: Expectation
) -> str | None:
    """How the result differs from what its definition would make."""
    if made.version != expected.definition.version:
        return f"it has version {quoted(made.version)}, not {quoted(expected.definition.version)}"
    if work and work.incomplete_reason:
        return f"it {work.incomplete_reason}"
    if made.identity.attempt:  # a plain record says no more about how it was made
        wiring = expected.wiring
        if reason := (work and other_shards(work, wiring)) or _unread(made, wiring):
            return reason
    return _change_of_recipe(made, work, expected)


def other_shards(work: Work, wiring: Wiring) -> str | None:
    has = counted(work.shard_count, "shard") if work.shard_count else "no shards"
    if wiring.has_counted_shards:  # their number follows from the inputs
        return None if work.shard_count else f"it has {has}"
    if work.shard_count != wiring.shards:
        return f"it has {has}, not {wiring.shards or 'one whole'}"
    for index, result in enumerate(work.results):
        if result.matrix != (wiring.matrix.combination(index) if wiring.matrix else {}):
            return "its matrix changed"
    return None


def _unread(made: Provenance, wiring: Wiring) -> str | None:
    target = made.identity.target
    was_read = {(read.target, read.work, read.is_gather) for read in made.inputs}
    # Where a reference leads follows from the recipe and from another input, which are compared.
    for needed in (each for each in wiring.dependencies if not each.has_references):
        read = Input(needed.target or target, needed.work, None)
        if (read.target, read.work, False) not in was_read:
            return f"it never read {label_of(read, target)}"
    for gather in (each for each in wiring.gathers if not PLACEHOLDER.search(each.pattern)):
        if (gather.pattern, gather.work, True) not in was_read:
            return f"it never gathered {gather}"
    return None


def _change_of_recipe(made: Provenance, work: Work | None, expected: Expectation) -> str | None:
    if expected.recipe is None:
        return None
    if made.recipe is None:
        # Before format 3, a template had a recipe only on request.
        is_older = work is None or work.newest.record.get("format") != FORMAT
        is_spared = is_older and not expected.definition.is_from_file
        return None if is_spared else "it was not made from this definition"
    former = expected.definition.former_recipe or {}
    # A part that an older record lacks counts as equal, so that an upgrade reruns nothing.
    changed = {
        label: None
        for part, label in _PARTS_OF_A_RECIPE.items()
        if part in made.recipe
        if made.recipe[part] not in (expected.recipe.get(part), former.get(part))
    }
    if changed:
        return f"{' and '.join(changed)} changed"
    return image_difference(made.recipe, made.is_outside_image, expected)


def label_of(read: Input, home_target: str) -> str:
    return printable(read.work if read.target == home_target else f"{read.work}@{read.target}")
