"""On which targets each work applies, for a submit that names none."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from linkwork.core.names import wildcard
from linkwork.ledger.ledger import Ledger
from linkwork.model.definition import Definition
from linkwork.model.document import lenient_document
from linkwork.pipeline.graph import Pipeline
from linkwork.stores.ports import NAMES, WHOLE


@dataclass
class Placing:
    targets: dict[str, set[str]] = field(default_factory=dict)  # by work
    # The targets that have only some of a set of own sources, by that set.
    left_out: dict[frozenset[str], set[str]] = field(default_factory=dict)


def place(pipeline: Pipeline, works: Sequence[str], pattern: str, ledger: Ledger) -> Placing:
    """Among the targets that match. It takes one scan."""
    ordered = pipeline.needed_for(*works)
    # A skip counts as a result here, and its mark is not among a document's names.
    goes_by_results = not all(d.wiring.target or pipeline.own_sources(d.work) for d in ordered)
    having: dict[str, set[str]] = defaultdict(set)
    wanted = {name for each in ordered for name in pipeline.own_sources(each.work) or [each.work]}
    for fields in ledger.matching(pattern, WHOLE if goes_by_results else NAMES):
        document = lenient_document(fields)
        for name in wanted.intersection([*document.record_names, *document.skipped]):
            having[name].add(document.target)
    placing, matches = Placing(), wildcard(pattern).match
    for definition in ordered:
        work, sources = definition.work, pipeline.own_sources(definition.work)
        if only := definition.wiring.target:
            found = {only}
        elif sources:
            holders = [having[source] for source in sources]
            found = set.intersection(*holders)
            if (some := set.union(*holders) - found) and work in works:
                placing.left_out[sources] = some
        else:
            found = having[work] | _where_dependencies_apply(definition, placing)
        placing.targets[work] = set(filter(matches, found))
    return placing


def _where_dependencies_apply(definition: Definition, placing: Placing) -> set[str]:
    """Those on its own target decide. Without any, it goes where the others are read from."""
    dependencies = definition.wiring.dependencies
    places = [placing.targets[each.work] for each in dependencies if each.target is None]
    places = places or [{str(each.target)} for each in dependencies if not each.has_references]
    return set.intersection(*places) if places else set()
