"""Whether a work is to be skipped, and whether a recorded skip still holds."""

from collections.abc import Callable
from dataclasses import replace

from linkwork.core.errors import BadData, NotReady
from linkwork.model.definition import Expectation
from linkwork.model.document import Document
from linkwork.model.skip import Skip, deciding_part
from linkwork.resolve.dependencies import (
    IsSkipped,
    results_for,
    wiring_on_its_target,
)
from linkwork.resolve.keys import step_of


def why_skipped(target: str, expected: Expectation, read: Callable[[str], Document]) -> str | None:
    """By its `when`, as the documents stand."""
    try:
        if expected.wiring.when or expected.wiring.skipped_because:
            wiring_on_its_target(step_of(target, expected), read)
    except IsSkipped as skipped:
        return skipped.reason
    except (BadData, NotReady):
        pass  # the planner says what is wrong
    return None


def renewed_skip(skip: Skip, expected: Expectation, read: Callable[[str], Document]) -> Skip | None:
    """The skip with today's definition and inputs, unless their change reaches its `when`."""
    if why_skipped(skip.target, expected, read) != skip.reason:
        return None
    step, wiring = step_of(skip.target, expected), expected.wiring
    judged = [] if wiring.skipped_because else map(wiring.entry, wiring.names_judged)
    inputs = (each.identity for each in results_for(step, judged, read).values())
    return replace(skip, definition=deciding_part(expected.definition), inputs=tuple(inputs))
