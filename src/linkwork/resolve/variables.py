"""The variables that a step decides for its program, from the results that it records."""

import re
from collections.abc import Mapping, Sequence

from linkwork.core.errors import BadData
from linkwork.core.text import listing, quoted
from linkwork.model.attempt import StepSettings
from linkwork.model.record import Result
from linkwork.model.wiring import Variables, parse_variable_name
from linkwork.model.work import Work
from linkwork.resolve.references import as_text, filled, value_in

_LONGEST_VARIABLE = 2**17 - 1  # the kernel's limit, with its name and =
_Values = tuple[str | None, ...]
KnownValues = dict[str, dict[_Values, str]]


def matrix_of(step: StepSettings, works: Mapping[str, Work]) -> Variables:
    """The shard's values: from its own matrix, or from the shard that it gets of its split."""
    wiring, shard = step.wiring, step.shard
    if shard and wiring.matrix:
        return wiring.matrix.combination(shard.index)
    if shard and wiring.has_counted_shards and (split := works[str(wiring.split)]).shard_count:
        return split.results[shard.index].matrix
    return {}


def with_matrix_values(items: tuple[str, ...], values: Variables) -> tuple[str, ...]:
    """`${NAME}` lets each shard take its own part of a dependency."""
    return tuple(
        re.sub(r"\$\{(\w+)\}", lambda found: values.get(found[1], found[0]), item) for item in items
    )


def variables_of(step: StepSettings, works: Mapping[str, Work], known: KnownValues) -> Variables:
    """`known` keeps the values that took a look at many shards, for the step's other shards."""

    def look_up(reference: re.Match[str]) -> str:
        name = reference["name"]
        results = results_read(step, name, works[name])
        if len(results) == 1:
            return _text_in(results[0], reference)
        if reference[0] not in known:
            known[reference[0]] = _by_matrix(results, reference)
        values, own = known[reference[0]], matrix_of(step, works)
        for chosen in (), tuple(own.get(variable) for variable in sorted(results[0].matrix)):
            if chosen in values:
                return values[chosen]
        raise BadData(
            f"{quoted(reference[0])} differs between the shards of {quoted(name)}.",
            "Split by that work, or let the program read $LW_INDIR/workflow.json.",
        )

    resolved = {name: filled(text, step.target, look_up) for name, text in step.wiring.env.items()}
    variables = resolved | dict(matrix_of(step, works))
    for name, value in variables.items():
        try:
            parse_variable_name(name)
        except ValueError as error:
            raise BadData(f"the matrix of {quoted(step.wiring.split)} {error}.") from None
        if "\0" in value or len(f"{name}={value}".encode(errors="replace")) > _LONGEST_VARIABLE:
            raise BadData(
                f"the value for {name} holds a NUL or passes 128 KiB, which no variable can.",
                "Let the program read $LW_INDIR/workflow.json.",
            )
    return variables


def results_read(step: StepSettings, name: str, work: Work) -> tuple[Result, ...]:
    """The results of a dependency that the step reads: all, or just its own shard of a split."""
    follows = step.wiring.has_counted_shards and step.wiring.split == name
    if follows and step.shard and work.shard_count:
        return (work.results[step.shard.index],)
    return work.results


def _by_matrix(results: Sequence[Result], reference: re.Match[str]) -> dict[_Values, str]:
    """Each shard's value under its matrix values or, if all agree, the one value under ()."""
    texts = [_text_in(result, reference) for result in results]
    if len(set(texts)) == 1:
        return {(): texts[0]}
    keys = (tuple(value for _, value in sorted(each.matrix.items())) for each in results)
    return {key: text for key, text in zip(keys, texts, strict=True) if key}


def _text_in(result: Result, reference: re.Match[str]) -> str:
    try:
        return as_text(value_in(result, reference["key"]))
    except KeyError:
        raise BadData(
            f"{quoted(reference[0])} is not in the metadata of work {quoted(result.work)} on "
            f"target {quoted(result.target)}, which has: {listing(result.metadata)}.",
            "Check the key.",
        ) from None
