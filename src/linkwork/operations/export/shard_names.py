"""Names a result's shards for their matrix values or their match, in place of their numbers."""

from collections.abc import Mapping
from contextlib import suppress
from posixpath import basename

from linkwork.artifacts.catalog import Unmatched
from linkwork.core.errors import BadData, NotReady
from linkwork.core.names import NAME_BYTES, key_segment
from linkwork.model.definition import Expectation
from linkwork.model.document import Provenance
from linkwork.model.work import Work
from linkwork.resolve.currency import Currency
from linkwork.resolve.dependencies import wiring_on_its_target
from linkwork.resolve.keys import step_of
from linkwork.resolve.splits import names_of_matches
from linkwork.stores.connect import Stores


def shard_directories(
    work: Work, expectations: Mapping[str, Expectation], currency: Currency, stores: Stores
) -> list[str]:
    """One for each result, such as `lane=2/` or `chr1.bed/`. Without shards, it is empty."""
    numbers = [result.shard.directory if result.shard else "" for result in work.results]
    if not work.shard_count:
        return numbers
    choices = [[",".join(f"{n}={v}" for n, v in sorted(r.matrix.items())) for r in work.results]]
    with suppress(BadData, NotReady, Unmatched):
        matches = [] if all(choices[0]) else _matches_of(work, expectations, currency, stores)
        choices += [[*map(basename, matches)], matches]
    for names in ([*map(key_segment, each)] for each in choices):
        fit = all(0 < len(name.encode(errors="replace")) <= NAME_BYTES for name in names)
        # Some disks do not tell upper from lower case.
        if fit and len({name.lower() for name in names}) == len(numbers):
            return [f"{name}/" for name in names]
    return numbers


def _matches_of(
    work: Work, expectations: Mapping[str, Expectation], currency: Currency, stores: Stores
) -> list[str]:
    """Follows splits back to the work whose files they deal out, while those are as recorded."""
    while work.shard_count:
        target, expected, made = (
            work.newest.target,
            expectations.get(work.name),
            Provenance.of(work),
        )
        if not (expected and expected.wiring.has_counted_shards):
            return []
        wiring = wiring_on_its_target(step_of(target, expected), currency.document)
        split = wiring.entry(str(wiring.split))
        earlier = currency.document(split.target or target).complete_work(split.work)
        is_as_made = (made.recipe or {}).get("wiring") == (expected.recipe or {}).get("wiring")
        is_as_made &= any(read.is_met_by(earlier.identity) for read in made.inputs)
        if not is_as_made and (work.is_pinned or currency.why_out_of_date(target, work.name)):
            return []
        work = earlier
    return names_of_matches(work, split.items, stores)
