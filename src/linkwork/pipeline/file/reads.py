"""The keys `depends`, `gather` and `when`: what a work reads, and on what condition."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from linkwork.core.names import check_item, parse_target, parse_work
from linkwork.core.settings.reader import one_of
from linkwork.core.text import quoted
from linkwork.model.wiring import (
    OWN_TARGET,
    PLACEHOLDER,
    Condition,
    Conditions,
    Dependency,
    Gather,
    check_gathers,
)
from linkwork.pipeline.file.nodes import Value
from linkwork.pipeline.file.params import PARAMS, Params

DEPENDS_KEYS = ("work", "items", "target", "metadata")
GATHER_KEYS = (*DEPENDS_KEYS, "where", "partial")


class _Entry(NamedTuple):
    """One entry of `depends` or `gather`, in the short form or the long."""

    written: str
    at: Value
    work: str
    target: str | None
    items: tuple[str, ...]
    alias: str | None
    fields: Mapping[str, Value]

    @property
    def metadata(self) -> tuple[str, ...] | None:
        if "metadata" not in self.fields:
            return None
        return tuple(sorted({key.text() for key in self.fields["metadata"].as_list()}))


def read_depends(depends: Value, params: Params) -> tuple[Dependency, ...]:
    found: dict[str, Dependency] = {}
    for entry in _entries(depends, DEPENDS_KEYS, params):
        target = None if entry.target == OWN_TARGET else entry.target
        needed = Dependency(
            entry.work, None, target, entry.items, alias=entry.alias, metadata=entry.metadata
        )
        if found.setdefault(needed.name, needed) is not needed:
            raise depends.mistake_at(
                entry.at,
                f"names the work {quoted(needed.name)} twice, but in/{needed.name} holds one. "
                f"Give one a name of its own, as in other: {{work: {needed.work}, target: ...}}",
            )
    return tuple(found.values())


def read_gathers(
    gather: Value, dependencies: tuple[Dependency, ...], params: Params
) -> tuple[Gather, ...]:
    gathers = []
    for entry in _entries(gather, GATHER_KEYS, params):
        if not (entry.target or entry.alias):
            raise gather.mistake_at(
                entry.at,
                f"names {quoted(entry.written)}, but it lacks a pattern of targets: for all, "
                f"write {entry.work}@*",
            )
        where, partial = entry.fields.get("where"), entry.fields.get("partial")
        conditions = [
            Condition(name, key, tuple(params.in_pattern(v.text(), v) for v in values))
            for name, key, values, _ in (_conditions(where) if where else ())
        ]
        if where and any(each.name == PARAMS for each in conditions):
            raise where.mistake("asks about a param, which no member has. Move that to `when`")
        is_partial = partial is not None and partial.parsed(one_of("true", "false")) == "true"
        own = entry.items, entry.alias, entry.metadata, tuple(sorted(conditions)), is_partial
        gathers.append(Gather(entry.work, entry.target or "*", *own))
    try:
        check_gathers(gathers, dependencies)
    except ValueError as error:
        raise gather.mistake(str(error)) from None
    return tuple(gathers)


def read_when(when: Value, params: Params) -> tuple[Conditions, str | None]:
    """The conditions on metadata or, if one on a param does not hold, why the work is skipped."""
    conditions, reason = [], None
    for name, key, values, at in _conditions(when):
        condition = Condition(name, key, tuple(map(params.in_fixed, values)))
        if name != PARAMS:
            conditions.append(condition)
        elif not condition.holds_for(value := params.value_of(key, at)):
            reason = reason or f"{condition.subject} is {quoted(value)}, not {condition.wanted}"
    return tuple(sorted(conditions)), reason


def _conditions(section: Value) -> Iterator[tuple[str, str, list[Value], Value]]:
    for subject, value in section.entries("a mapping, as in {sample.layout: paired}").items():
        name, _, key = subject.partition(".")
        try:
            if not (parse_work(name) and key):
                raise ValueError
        except ValueError:
            raise section.mistake_at(
                value, f"has the key {quoted(subject)}. Write work.key, as in sample.layout"
            ) from None
        values = [value] if value.is_text else value.as_list()
        if value.is_omitted or not values:
            raise value.mistake('has no value. Write "*" for any text, or "" for an empty cell')
        yield name, key, values, value


def _entries(section: Value, keys: tuple[str, ...], params: Params) -> Iterator[_Entry]:
    if section.is_mapping:
        for written, value in section.entries().items():
            fields = value.fields(keys) if value.is_mapping else {"items": value}
            yield _entry(section, written, value, fields, params)
        return
    for listed in section.as_list():
        if not listed.is_text:
            raise listed.mistake(
                "can list only names. To take items, write `work: items` without the dash"
            )
        yield _entry(section, listed.text(), listed, {}, params)


def _entry(
    section: Value, written: str, at: Value, fields: Mapping[str, Value], params: Params
) -> _Entry:
    name, has_target, typed = written.partition("@")
    if "target" in fields:
        if has_target:
            raise at.mistake("has a target after its @ and another under `target`. Keep one")
        typed = fields["target"].text()
    part, target = "work", None
    try:
        if parse_work(name) == PARAMS and params.values:
            raise ValueError("has the name by which params are referred to. Rename it")
        part = "target" if section.place.endswith("depends") else "pattern"
        if has_target or "target" in fields:
            target = params.in_pattern(typed, fields.get("target", at))
            parse_target(PLACEHOLDER.sub("x", target))
    except ValueError as error:
        raise section.mistake_at(
            at, f"names {quoted(written)}, but the {part} {error}. The form is work or work@target"
        ) from None
    work = fields["work"].parsed(parse_work) if "work" in fields else name
    items = fields["items"].as_list() if "items" in fields else []
    alias = name if at.is_mapping else None
    return _Entry(
        written, at, work, target, (*(i.parsed(parse_item) for i in items),), alias, fields
    )


def parse_item(text: str) -> str:
    """Items reach the step in LW_DEPENDS and LW_OUTPUTS, which cut at these marks and trim."""
    if any(mark in text for mark in ";\r\n"):
        raise ValueError("cannot hold ; or a line break. Write several items as a list: [a, b]")
    if not text:
        raise ValueError("has an empty item. Remove it")
    if text != text.strip():
        raise ValueError("cannot start or end with a space. Remove it, or put * in its place")
    if "${params." in text:
        raise ValueError("cannot hold a param. Put that in a `matrix`, and write ${NAME} here")
    return check_item(text)
