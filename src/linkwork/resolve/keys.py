"""Compares the keys that a result has with those that its work would have now."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from linkwork.core.errors import BadData, NotReady
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import RunTag, StepSettings
from linkwork.model.definition import Expectation
from linkwork.model.document import Document, Provenance, joint_key
from linkwork.model.wiring import Wiring
from linkwork.model.work import Work
from linkwork.resolve.image_changes import (
    image_difference,
)
from linkwork.resolve.spec import Resolver, program_key
from linkwork.resolve.worked_out import Resolved


def step_of(target: str, expected: Expectation) -> StepSettings:
    return expected.definition.step_on(target, RunTag("", expected.recipe))


def resolve_keys(
    step: StepSettings, read: Callable[[str], Document], ledger: Ledger
) -> Resolved | None:
    with suppress(BadData, NotReady):
        resolver = Resolver(step, read, ledger)
        return Resolved(resolver.inputs, resolver.keys())
    return None


def may_have_its_keys(work: Work | None, made: Provenance, expected: Expectation) -> bool:
    """False where that is plain without reading a manifest."""
    if not (expected.recipe and made.recipe):
        return False
    if image_difference(made.recipe, made.is_outside_image, expected):
        return False
    start = program_key(step_of(made.identity.target, expected))
    if work is None:
        return bool(made.key and made.key.startswith(start))
    is_counted = expected.wiring.has_counted_shards
    if work.incomplete_reason or not (is_counted or work.shard_count == expected.wiring.shards):
        return False
    return all(any(key.startswith(start) for key in result.keys) for result in work.results)


def has_keys(work: Work | None, made: Provenance, keys: Sequence[str], wiring: Wiring) -> bool:
    is_sharded = bool(wiring.has_counted_shards or wiring.shards)
    if work is None:
        return made.key == joint_key(keys, is_sharded=is_sharded)
    if bool(work.shard_count) != is_sharded:
        return False
    pairs = zip(work.results, keys, strict=False)
    return len(work.results) == len(keys) and all(key in result.keys for result, key in pairs)
