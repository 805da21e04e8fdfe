"""The mark that a work is skipped on a target. It stands in for a result."""

from dataclasses import dataclass

from linkwork.core.names import short_hash
from linkwork.model.definition import Definition
from linkwork.model.record import Fields, Input, Record, field, inputs_as_fields, parse_inputs
from linkwork.model.wiring import Recipe, are_optional

_SKIPPED = "skipped"


@dataclass(frozen=True)
class Skip:
    """It holds for as long as the definition and the inputs that decided it stay the same."""

    target: str
    work: str
    reason: str
    definition: str  # from `deciding_part`
    inputs: tuple[Input, ...] = ()

    @classmethod
    def parse(cls, target: str, work: str, fields: Record) -> "Skip":
        reason, definition = (field(fields, name, str) for name in ("reason", "definition"))
        return cls(target, work, reason, definition, parse_inputs(fields))

    @property
    def fields(self) -> Fields:
        own = {"reason": self.reason, "definition": self.definition}
        return own | inputs_as_fields(self.inputs)

    @property
    def identity(self) -> Input:
        """The same for every skip, since a dependant gets nothing of any."""
        return Input(self.target, self.work, _SKIPPED, digest=_SKIPPED)

    def as_input_of(self, _recipe: Recipe | None) -> Input:
        return self.identity


def deciding_part(definition: Definition) -> str:
    """A hash of all in a definition that can decide whether its work is skipped."""
    wiring = definition.wiring
    needs = [(d.name, d.work, d.target, wiring.can_do_without(d)) for d in wiring.dependencies]
    gathers = [(each.selection, are_optional(each.items)) for each in wiring.gathers]
    split = wiring.split and (wiring.split, sorted(wiring.entry(wiring.split).items))
    parts = wiring.when, wiring.skipped_because, split
    return short_hash(parts, sorted(map(short_hash, needs)), sorted(map(short_hash, gathers)))
