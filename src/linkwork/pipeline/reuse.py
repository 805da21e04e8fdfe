"""Nothing is computed twice: a run takes the shards whose keys are already stored."""

from collections import Counter
from collections.abc import Container
from dataclasses import replace

from linkwork.artifacts.transfer import Transfer
from linkwork.core.errors import BadData
from linkwork.core.log import logger
from linkwork.core.progress import Progress
from linkwork.ledger.ledger import Ledger
from linkwork.ledger.reuse import StoredShard, records_for, stored_shards, whole_record
from linkwork.model.attempt import RunTag, Shard
from linkwork.model.definition import PARTS_OF_THE_IMAGE, Expectation, image_parts
from linkwork.model.draft import Draft, Place
from linkwork.model.record import Record, Result
from linkwork.pipeline.runner import Run
from linkwork.resolve.currency import Currency
from linkwork.resolve.image_changes import image_difference, pod_difference
from linkwork.resolve.keys import step_of
from linkwork.resolve.spec import program_key


def reusable_shards(
    run: Run, expected: Expectation, currency: Currency, place: Place, unusable: Container[str]
) -> dict[int, StoredShard]:
    """By their index in the run. It reads manifests only if the same program has run before."""
    document, work, forced_at = (
        currency.document(run.target),
        run.definition.work,
        run.tag.forced_at,
    )
    offered = [
        each
        for each in stored_shards(document, work, place)
        if each.result.attempt not in unusable
        # A forced run takes only what it has made itself.
        if forced_at in (None, each.made.get("forced_at"))
    ]
    # An earlier try of this very run was given the same, so that takes no key.
    own = [
        each for each in offered if each.origin == "unfinished" and each.made.get("run") == run.id
    ]
    marks = sorted(str(read.mark) for read in run.inputs)
    reused = {
        _index_of(each.result): each
        for each in own
        if sorted(str(read.mark) for read in each.result.inputs) == marks
    }
    start = program_key(step_of(run.target, expected))
    others = [
        each
        for each in offered
        if str(each.result.key).startswith(start) and "recipe" in each.made
        if not image_difference(each.made["recipe"], each.made.get("in_image") is False, expected)
        # --docker accepts what a pod has made, but the shards of one result must have got the same.
        if not (expected.needs_image and pod_difference(each.made["recipe"], expected.recipe or {}))
        if reused.get(_index_of(each.result)) is not each
    ]
    resolved = currency.resolve(run.target, expected) if others and expected.recipe else None
    if resolved is None or len(resolved.keys) != (run.shards or 1):
        return reused
    # The first of each key is the best, but of the present result a shard keeps its place.
    by_key = {each.result.key: each for each in reversed(others)}
    in_place = {(_index_of(e.result), e.result.key): e for e in others if e.origin == "present"}
    for index, key in enumerate(resolved.keys):
        if index not in reused and key in by_key:
            reused[index] = in_place.get((index, key), by_key[key])
    return reused


def _index_of(result: Result) -> int:
    return result.shard.index if result.shard else 0


def fates_of(run: Run) -> Counter[str]:
    """How many of its shards run, are kept, and come from the history."""
    fates = Counter(
        "from the history" if e.origin == "history" else "kept" for e in run.reused.values()
    )
    return Counter(ran=len(run.indexes)) + fates


def reuse_note(run: Run) -> str:
    """What a run is spared, to follow the reason for it."""
    origins = Counter(each.origin for each in run.reused.values())
    if not run.shards:
        return "; an earlier result fits, so nothing runs" if origins else ""
    phrases = {
        "present": "are kept",
        "unfinished": "stay from an earlier try",
        "history": "come from the history",
    }
    return "".join(
        f"; {count:,} of its {run.shards:,} shards {phrases[origin]}"
        for origin, count in origins.items()
    )


def take_stored_shards(run: Run, ledger: Ledger, unusable: set[str]) -> bool:
    """Writes the run's reused shards into the document. If False, it must be planned again."""

    def load(stored: StoredShard) -> Record | None:
        try:
            if stored.origin == "present":
                return stored.result.record
            return whole_record(stored.result, ledger.stores)
        except BadData as error:
            logger().warning(f"{error.cause} It is not used again.")
            unusable.add(str(stored.result.attempt))
            return None

    loaded = Transfer(ledger.stores, Progress()).each(load, list(run.reused.values()))
    records = {index: each for index, each in zip(run.reused, loaded, strict=True) if each}
    if len(records) < len(run.reused):
        return False
    shard = Shard(0, run.shards) if run.shards else None
    definition = run.definition
    attempt = ledger.begin(run.target, definition.work, definition.version, shard, _tag_for(run))
    draft = Draft(attempt, run.inputs)
    return ledger.reuse(draft, records_for(draft, records, ledger.place), run.replaces)


def _tag_for(run: Run) -> RunTag:
    """A result for which no program runs still says in which image its shards were made."""
    tag, made = run.tag, [each.made for each in run.reused.values()]
    if run.indexes or not tag.recipe:
        return tag
    images = [image_parts(each.get("recipe")) for each in made]
    if any(m.get("in_image") is False for m in made) or any(each != images[0] for each in images):
        return tag
    rest = {name: value for name, value in tag.recipe.items() if name not in PARTS_OF_THE_IMAGE}
    return replace(tag, recipe=rest | images[0], is_outside_image=False)
