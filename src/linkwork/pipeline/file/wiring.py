"""The keys that say what a work reads and writes, and into how many shards it falls."""

from collections.abc import Mapping

from linkwork.core.names import check_item, parse_target, parse_work
from linkwork.core.settings.reader import integer
from linkwork.core.text import quoted
from linkwork.model.definition import ALL_OUTPUTS, Program
from linkwork.model.wiring import (
    MOST_SHARDS,
    REFERENCE,
    Dependency,
    Gather,
    Matrix,
    Wiring,
    check_gathers,
    parse_gather,
    with_works_referred_to,
)
from linkwork.pipeline.file.nodes import Value
from linkwork.pipeline.file.program import variable_name
from linkwork.step.wiring import AUTO, parse_outputs


def read_wiring(work: Value, fields: Mapping[str, Value], program: Program) -> Wiring:
    dependencies = _read_depends(fields["depends"]) if "depends" in fields else ()
    env = {name: value for name, value in program.env.items() if REFERENCE.search(value)}
    try:
        dependencies = with_works_referred_to(dependencies, env)
    except ValueError as error:
        raise fields.get("env", work).mistake(str(error)) from None
    outputs = fields["outputs"].as_list() if "outputs" in fields else []
    matrix = _read_matrix(fields, program) if "matrix" in fields else None
    return Wiring(
        dependencies=dependencies,
        outputs=(*(output.parsed(_parse_output) for output in outputs), ALL_OUTPUTS),
        shards=matrix.size if matrix else _read_shards(fields),
        split=_read_split(fields["split"], dependencies) if "split" in fields else None,
        gathers=_read_gathers(fields["gather"], dependencies) if "gather" in fields else (),
        matrix=matrix,
        env=env,
    )


def _read_shards(fields: Mapping[str, Value]) -> int | None:
    shards = fields.get("shards")
    if shards is None or ("split" in fields and shards.text() == AUTO):
        return None
    return shards.parsed(integer(1, MOST_SHARDS))


def _read_matrix(fields: Mapping[str, Value], program: Program) -> Matrix | None:
    matrix, axes = fields["matrix"], []
    for name, values in matrix.entries("a mapping, as in {RATE: [0.1, 0.01]}").items():
        if variable_name(matrix, values, name) in program.secrets:
            raise matrix.mistake_at(values, f"has {name}, which is also in `secrets`. Keep one")
        axes.append((name, tuple(value.text() for value in values.as_list())))
    for other in ("split", "shards"):
        if axes and other in fields:
            raise matrix.mistake(
                f"makes a shard of each combination, so the work cannot have `{other}` too. "
                "Make two works of it"
            )
    try:
        return Matrix(tuple(axes)) if axes else None
    except ValueError as error:
        raise matrix.mistake(str(error)) from None


def _read_gathers(gather: Value, dependencies: tuple[Dependency, ...]) -> tuple[Gather, ...]:
    gathers = []
    for name, value, items in _names_with_items(gather):
        work, has_pattern, pattern = name.partition("@")
        try:
            if not has_pattern:
                raise ValueError(f"it lacks a pattern of targets: for all, write {work}@*")
            gathers.append(parse_gather(work, pattern, items))
        except ValueError as error:
            raise gather.mistake_at(value, f"names {quoted(name)}, but {error}") from None
    try:
        check_gathers(gathers, dependencies)
    except ValueError as error:
        raise gather.mistake(str(error)) from None
    return tuple(gathers)


def _names_with_items(key: Value) -> list[tuple[str, Value, tuple[str, ...]]]:
    if key.is_mapping:
        return [
            (name, value, tuple(item.parsed(_parse_item) for item in value.as_list()))
            for name, value in key.entries().items()
        ]
    for listed in key.as_list():
        if not listed.is_text:
            raise listed.mistake(
                "can list only names. To take items, write `work: items` without the dash"
            )
    return [(listed.text(), listed, ()) for listed in key.as_list()]


def _read_depends(depends: Value) -> tuple[Dependency, ...]:
    found: dict[str, Dependency] = {}
    for name, value, items in _names_with_items(depends):
        try:
            work, target = _parse_needed(name)
        except ValueError as error:
            raise depends.mistake_at(value, f"names {quoted(name)}, but {error}") from None
        if work in found:
            raise depends.mistake_at(
                value, f"names the work {quoted(work)} twice, but in/{work} holds one. Keep one"
            )
        found[work] = Dependency(work, None, target, items)
    return tuple(found.values())


def _parse_needed(name: str) -> tuple[str, str | None]:
    work, has_target, target = name.partition("@")
    part = "work"
    try:
        parse_work(work)
        part = "target"
        return work, parse_target(target) if has_target else None
    except ValueError as error:
        raise ValueError(f"the {part} {error}. The form is work or work@target") from None


def _parse_item(text: str) -> str:
    """Items reach the step in LW_DEPENDS and LW_OUTPUTS, which cut at these marks and trim."""
    if any(mark in text for mark in ";\r\n"):
        raise ValueError("cannot hold ; or a line break. Write several items as a list: [a, b]")
    if not text:
        raise ValueError("has an empty item. Remove it")
    if text != text.strip():
        raise ValueError("cannot start or end with a space. Remove it, or put * in its place")
    return check_item(text)


def _parse_output(text: str) -> str:
    item = _parse_item(text)
    try:
        (output,) = parse_outputs(item)
    except ValueError:
        top, _, rest = item.removeprefix("./").partition("/")
        cure = "name the file or its top directory"
        if top == "out":
            cure = f"drop out/, and write {quoted(rest)}"
        raise ValueError(f"must lie directly in out/: {cure}") from None
    return output


def _read_split(split: Value, dependencies: tuple[Dependency, ...]) -> str:
    work = split.text()
    offered = [dependency.work for dependency in dependencies if dependency.items]
    if work not in offered:
        cure = f"Name {' or '.join(offered)}, or add" if offered else "Add"
        raise split.mistake(
            f"names {quoted(work)}, from which `depends` takes no items. "
            f'{cure} the items to deal out, as in depends: {{reads: "*.fq"}}'
        )
    return work
