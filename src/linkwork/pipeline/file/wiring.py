"""Makes one wiring of a work's keys: what it reads and writes, and its shards."""

from collections.abc import Mapping

from linkwork.core.names import parse_target
from linkwork.core.settings.reader import integer
from linkwork.core.text import quoted
from linkwork.model.definition import ALL_OUTPUTS, Program
from linkwork.model.wiring import (
    MOST_SHARDS,
    PLACEHOLDER,
    Dependency,
    Matrix,
    Wiring,
    names_referred_to,
    with_implied,
)
from linkwork.pipeline.file.nodes import Value
from linkwork.pipeline.file.params import Params
from linkwork.pipeline.file.program import variable_name
from linkwork.pipeline.file.reads import parse_item, read_depends, read_gathers, read_when
from linkwork.step.wiring import AUTO, parse_outputs


def read_wiring(
    work: Value, fields: Mapping[str, Value], program: Program, params: Params
) -> Wiring:
    dependencies = read_depends(fields["depends"], params) if "depends" in fields else ()
    outputs = fields["outputs"].as_list() if "outputs" in fields else []
    matrix = _read_matrix(fields, program, params) if "matrix" in fields else None
    when, skipped_because = read_when(fields["when"], params) if "when" in fields else ((), None)
    wiring = Wiring(
        dependencies=dependencies,
        outputs=(*(output.parsed(_parse_output) for output in outputs), ALL_OUTPUTS),
        shards=matrix.size if matrix else _read_shards(fields),
        split=_read_split(fields["split"], dependencies) if "split" in fields else None,
        gathers=read_gathers(fields["gather"], dependencies, params) if "gather" in fields else (),
        matrix=matrix,
        env={name: value for name, value in program.env.items() if PLACEHOLDER.search(value)},
        when=when,
        skipped_because=skipped_because,
        target=_read_target(fields["target"], params) if "target" in fields else None,
    )
    for key, names in (
        ("env", names_referred_to(wiring.env.values())),
        ("when", wiring.names_judged),
        ("depends", wiring.names_for_targets),
    ):
        try:
            wiring = with_implied(wiring, names)
        except ValueError as error:
            raise fields.get(key, work).mistake(str(error)) from None
        for name in names if key != "env" else ():
            if wiring.entry(name).has_references:
                raise fields.get(key, work).mistake(
                    f"goes by {quoted(name)}, whose own target is found only later. Go by a work "
                    f"on the step's own target, and give an entry for another a name of its own, "
                    f"as in other: {{work: {wiring.entry(name).work}, target: ...}}"
                )
    return wiring


def _read_target(target: Value, params: Params) -> str:
    try:
        if PLACEHOLDER.search(text := params.in_fixed(target)):
            raise ValueError(f"is {quoted(text)}, which its dependants would take for a reference")
        return parse_target(text)
    except ValueError as error:
        raise target.mistake(str(error)) from None


def _read_shards(fields: Mapping[str, Value]) -> int | None:
    shards = fields.get("shards")
    if shards is None or ("split" in fields and shards.text() == AUTO):
        return None
    return shards.parsed(integer(1, MOST_SHARDS))


def _read_matrix(fields: Mapping[str, Value], program: Program, params: Params) -> Matrix | None:
    matrix, axes = fields["matrix"], []
    for name, values in matrix.entries("a mapping, as in {RATE: [0.1, 0.01]}").items():
        if variable_name(matrix, values, name) in program.secrets:
            raise matrix.mistake_at(values, f"has {name}, which is also in `secrets`. Keep one")
        axes.append((name, tuple(map(params.in_matrix, values.as_list()))))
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


def _parse_output(text: str) -> str:
    item = parse_item(text)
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
    offered = [dependency.name for dependency in dependencies if dependency.items]
    if work not in offered:
        cure = f"Name {' or '.join(offered)}, or add" if offered else "Add"
        raise split.mistake(
            f"names {quoted(work)}, from which `depends` takes no items. "
            f'{cure} the items to deal out, as in depends: {{reads: "*.fq"}}'
        )
    return work
