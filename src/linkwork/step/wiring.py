"""The settings, such as LW_DEPENDS, that say what a step reads and writes: read, and written."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import quote, unquote

from linkwork.core.names import check_item, parse_target, parse_version, parse_work
from linkwork.core.settings.reader import DEPENDS_PREFIX, Reader, integer, parse_list
from linkwork.core.text import printable, quoted
from linkwork.model.wiring import (
    MOST_SHARDS,
    PLACEHOLDER,
    Dependency,
    Gather,
    Matrix,
    Variables,
    Wiring,
    check_gathers,
    names_referred_to,
    parse_gather,
    parse_variable_name,
    with_implied,
)

AUTO = "auto"
_LISTS_AND_MAPPINGS = (
    *("LW_DEPENDS", "LW_OUTPUTS", "LW_SPLIT", "LW_GATHER", "LW_MATRIX", "LW_ENV", "LW_READS"),
)
# What LW_READS holds, as JSON, where the lines of LW_DEPENDS and LW_GATHER cannot say it.
_READS = ("dependencies", "gathers", "when", "skipped_because", "target")


def is_about_wiring(setting: str) -> bool:
    """LW_SHARDS is not among these, since the wrapper reads it too."""
    return setting in _LISTS_AND_MAPPINGS or setting.startswith(DEPENDS_PREFIX)


def settings_for(wiring: Wiring) -> dict[str, str]:
    """The step's settings that mean the same. Those that would be empty are left out."""
    settings = {
        "LW_DEPENDS": "\n".join(
            dependency_line(each) for each in wiring.dependencies if not each.is_implied
        ),
        "LW_OUTPUTS": ";".join(wiring.outputs),
        "LW_SHARDS": AUTO if wiring.has_counted_shards else str(wiring.shards or ""),
        "LW_SPLIT": wiring.split or "",
        "LW_GATHER": "\n".join(map(_gather_line, wiring.gathers)),
        "LW_MATRIX": _as_json(dict(wiring.matrix.axes)) if wiring.matrix else "",
        "LW_ENV": _as_json(dict(wiring.env)) if wiring.env else "",
    }
    if not _fits_lines(wiring):
        reads = {name: value for name, value in asdict(wiring).items() if name in _READS}
        settings |= {"LW_DEPENDS": "", "LW_GATHER": "", "LW_READS": json.dumps(reads)}
    return {name: value for name, value in settings.items() if value}


def _fits_lines(wiring: Wiring) -> bool:
    texts = [text for each in wiring.gathers for text in each.texts]
    return not (
        any((wiring.when, wiring.skipped_because, wiring.target, *map(PLACEHOLDER.search, texts)))
        or any(each.alias for each in wiring.gathers)
        or any(
            d.alias or d.has_references or (d.is_implied and d.target) for d in wiring.dependencies
        )
    )


def _parse_reads(text: str) -> Wiring:
    try:
        fields = json.loads(text)
        return Wiring.from_json({name: fields[name] for name in _READS})
    except (LookupError, TypeError, ValueError, AttributeError):
        raise ValueError("must stay as `lw render` has written it") from None


def _read_lines(read: Reader, env: Variables) -> Wiring:
    wiring = Wiring(read_dependencies(read), gathers=_read_gathers(read))
    for setting, names in (
        ("LW_ENV", names_referred_to(env.values())),
        ("LW_DEPENDS", wiring.names_for_targets),
    ):
        try:
            wiring = with_implied(wiring, names)
        except ValueError as error:
            read.refuse(f"{setting} {error}")
    try:
        check_gathers(wiring.gathers, wiring.dependencies)
    except ValueError as error:
        read.refuse(f"LW_GATHER {error}")
    return wiring


def read_wiring(read: Reader) -> Wiring:
    env, matrix = (
        read.optional("LW_ENV", _parse_env) or {},
        read.optional("LW_MATRIX", _parse_matrix),
    )
    if wiring := read.optional("LW_READS", _parse_reads):
        named = {each.name for each in wiring.dependencies}
        if _read_lines(read, {}) != Wiring() or not named >= {*names_referred_to(env.values())}:
            read.refuse(
                "LW_READS says all that the step reads: change its file, and render it again"
            )
    wiring = wiring or _read_lines(read, env)
    split, shards = _read_split(read, wiring.dependencies), _read_shard_count(read)
    if matrix and split:
        read.refuse("LW_MATRIX and LW_SPLIT both decide the shards: keep one")
    elif matrix and shards not in (None, matrix.size):
        read.refuse(f"LW_SHARDS must be {matrix.size}, the number of combinations in LW_MATRIX")
    shards = matrix.size if matrix else shards or None
    return replace(
        wiring, outputs=read_outputs(read), shards=shards, split=split, matrix=matrix, env=env
    )


def is_auto(read: Reader) -> bool:
    return read.environ.get("LW_SHARDS", "").strip().lower() == AUTO


def _read_shard_count(read: Reader) -> int | None:
    if not is_auto(read):
        return read.optional("LW_SHARDS", integer(0, MOST_SHARDS))
    if not read.is_set("LW_SPLIT"):
        read.refuse(f"LW_SHARDS={AUTO} needs LW_SPLIT")
    return None


def _read_split(read: Reader, dependencies: tuple[Dependency, ...]) -> str | None:
    split = read.optional("LW_SPLIT", parse_work)
    if split and not any(other.name == split and other.items for other in dependencies):
        read.refuse(f"LW_SPLIT names {quoted(split)}, from which LW_DEPENDS downloads nothing")
    if split and not read.environ.get("LW_SHARDS", "").strip().strip("0"):
        read.refuse(f"LW_SPLIT needs LW_SHARDS of 1 or more, or in a template {AUTO}")
    return split


def _read_gathers(read: Reader) -> tuple[Gather, ...]:
    gathers = []
    for line in filter(str.strip, read.environ.get("LW_GATHER", "").split("\n")):
        head, _, items = line.partition("=")
        work, _, pattern = head.partition("@")
        try:
            pattern = unquote(pattern.strip(), errors="strict")
            gathers.append(parse_gather(work.strip(), pattern, _parse_items(items)))
        except ValueError as error:
            read.refuse(
                f"LW_GATHER line {quoted(line)}: {error}, in the form work@pattern[=list], "
                "one a line"
            )
    return tuple(gathers)


def _gather_line(gather: Gather) -> str:
    return _with_items(f"{gather.work}@{_escaped(gather.pattern)}", gather.items)


def _escaped(target: str) -> str:
    return re.sub(r"[%=\s]", lambda match: quote(match[0]), target)


def _with_items(head: str, items: Sequence[str]) -> str:
    return f"{head}={';'.join(items)}" if items else head


def _as_json(variables: dict[str, Any]) -> str:
    """One line of JSON, but with YAML's escapes beyond ASCII, since YAML reads it back.

    JSON escapes an emoji as two surrogates, which a YAML parser would not join again.
    """
    return re.sub(
        r"[^ -~]",
        lambda match: f"\\U{ord(match[0]):08x}",
        json.dumps(variables, ensure_ascii=False),
    )


def _parse_env(text: str) -> dict[str, str]:
    variables = _parse_variables(text, '{QUALITY: "${sample.quality}"}')
    if not all(isinstance(value, str) for value in variables.values()):
        raise ValueError("must give each variable one value, in quotes")
    return variables


def _parse_matrix(text: str) -> Matrix:
    axes = []
    for name, given in _parse_variables(text, "{RATE: [0.1, 0.01]}").items():
        values = given if isinstance(given, list) else [given]
        if not all(isinstance(value, str) for value in values):
            raise ValueError(f"must give {name} a list of plain values")
        axes.append((name, tuple(values)))
    return Matrix(tuple(axes))


def _parse_variables(text: str, example: str) -> dict[str, Any]:
    """A mapping in YAML or JSON, whose values are the text as typed."""
    import yaml  # only here, since it would slow the start of every step

    rule = f"must be a mapping in YAML or JSON, such as {example}"
    try:
        node = yaml.compose(text, yaml.BaseLoader)
        variables = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise ValueError(rule) from None
    if not (node and variables and isinstance(variables, dict)):
        raise ValueError(rule)
    if len(node.value) > len(variables):
        raise ValueError("names a variable twice")
    return {parse_variable_name(name): value for name, value in variables.items()}


def read_outputs(read: Reader) -> tuple[str, ...]:
    return read.default("LW_OUTPUTS", parse_outputs, ())


def read_dependencies(read: Reader) -> tuple[Dependency, ...]:
    lines = read.environ.get("LW_DEPENDS", "").split("\n")
    written = [(f"LW_DEPENDS line {quoted(line)}", line) for line in lines if line.strip()]
    written += [
        (printable(name), f"{name.removeprefix(DEPENDS_PREFIX)}={items}")
        for name, items in sorted(read.environ.items())
        if name.startswith(DEPENDS_PREFIX)
    ]
    dependencies = []
    for origin, line in written:
        try:
            dependencies.append(_parse_dependency(line))
        except ValueError as error:
            read.refuse(f"{origin}: {error}")
    for work, times in Counter(dependency.work for dependency in dependencies).items():
        if times > 1:
            read.refuse(f"LW_DEPENDS names the work {quoted(work)} twice: keep one")
    return tuple(dependencies)


def _parse_dependency(line: str) -> Dependency:
    head, _, items = line.partition("=")
    name, has_target, target = head.partition("@")
    # Without a colon, `a_b` is version b of a. With one, the name may hold underscores.
    has_colon = ":" in name
    work, separator, version = name.strip().partition(":" if has_colon else "_")
    has_version = bool(version if has_colon else separator)
    part = "work"
    try:
        parse_work(work)
        part = "version"
        wanted = parse_version(version) if has_version else None
        part = "target"
        other = parse_target(unquote(target.strip(), errors="strict")) if has_target else None
    except ValueError as error:
        raise ValueError(
            f"the {part} {error}, in the form work[:version][@target][=item;item], one a line"
        ) from None
    return Dependency(work, wanted, other, _parse_items(items))


def _parse_items(text: str) -> tuple[str, ...]:
    items = parse_list(text)
    for item in items:
        try:
            check_item(item)
        except ValueError as error:
            raise ValueError(f"the item {quoted(item)} {error}") from None
    return items


def dependency_line(dependency: Dependency) -> str:
    """The line of LW_DEPENDS that means this dependency."""
    line = dependency.work
    if dependency.version or "_" in line:
        line += f":{dependency.version or ''}"
    if dependency.target:
        line += f"@{_escaped(dependency.target)}"
    return _with_items(line, dependency.items)


def parse_outputs(text: str) -> tuple[str, ...]:
    items = tuple(item.removeprefix("./") for item in parse_list(text))
    for item in items:
        name = item.removesuffix("?").rstrip("/")
        if "/" in name or name in (".", "..") or not item.rstrip("/"):
            raise ValueError(
                f"names {quoted(item)}, but outputs lie directly in $LW_OUTDIR/artifacts: "
                "name the file or its top directory"
            )
    return items
