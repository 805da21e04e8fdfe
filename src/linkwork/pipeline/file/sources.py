"""The key `sources`: the files and sheets that a submit puts in before it runs anything."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from linkwork.core.names import parse_target, parse_work
from linkwork.core.text import quoted
from linkwork.model.definition import Definition
from linkwork.model.sources import NamedFiles, NamedSheet, NamedSource, SheetColumns
from linkwork.model.wiring import REFERENCE, Wiring
from linkwork.pipeline.file.nodes import Value

SHEET_KEYS = ("sheet", "id", "files", "rows", "columns")


def read_sources(
    section: Value, home: Path, definitions: Mapping[str, Definition], works: Mapping[str, Value]
) -> tuple[NamedSource, ...]:
    sources: list[NamedSource] = []
    for written, value in section.entries("a mapping from each source's name").items():
        work, has_target, target = written.partition("@")
        try:
            if parse_work(work) in definitions:
                raise ValueError("is also under `works`. Rename one")
            target = parse_target(target) if has_target else ""
        except ValueError as error:
            raise section.mistake_at(value, f"has {quoted(written)}, which {error}") from None
        if value.is_mapping == bool(target):
            raise value.mistake(
                f"must be files for one target, as in {work}@TARGET: PATH, or a sheet, as in "
                f"{work}: {{sheet: PATH}}"
            )
        if target:
            if not (paths := tuple(path.parsed(_parse_path) for path in value.as_list())):
                raise value.mistake("names no file. Give a path, or a list of them")
            sources.append(NamedFiles(target, work, paths, value.line))
        else:
            used = (
                (key, works[name].line)
                for name, definition in definitions.items()
                for key in _keys_of(work, definition.wiring)
            )
            sources.append(_read_sheet(work, value, home, tuple(used)))
    return tuple(sources)


def _parse_path(text: str) -> str:
    if not text or "${" in text:
        raise ValueError("must be a plain path, from the pipeline file's directory")
    return text


def _read_sheet(
    work: str, value: Value, home: Path, used: tuple[tuple[str, int], ...]
) -> NamedSheet:
    fields = value.fields(SHEET_KEYS)
    if "sheet" not in fields:
        raise value.mistake("has no `sheet`. Give the path of a CSV or TSV file")

    def names(key: str) -> tuple[str, ...]:
        """As on the command line, where commas separate them."""
        listed = (each.text() for each in fields[key].as_list()) if key in fields else ()
        return tuple(name.strip() for text in listed for name in text.split(",") if name.strip())

    columns = SheetColumns(
        id=fields["id"].text() if "id" in fields else None,
        files=names("files"),
        rows=names("rows"),
        kept=names("columns") if "columns" in fields else None,
    )
    path = home / os.path.expanduser(fields["sheet"].parsed(_parse_path))
    return NamedSheet(work, path, columns, value.line, used)


def _keys_of(source: str, wiring: Wiring) -> Iterator[str]:
    """The keys of the source's metadata that this wiring goes by."""
    own = {d.name: d for d in wiring.dependencies if d.work == source and d.target is None}
    targets = [each.target or "" for each in wiring.dependencies]
    texts = [*wiring.env.values(), *targets, *(t for each in wiring.gathers for t in each.texts)]
    references = (found for text in texts for found in REFERENCE.finditer(text))
    yield from (found["key"] for found in references if found["name"] in own)
    yield from (each.key for each in wiring.when if each.name in own)
    yield from (key for each in own.values() for key in each.metadata or ())
    yield from (c.key for each in wiring.gathers for c in each.where if c.name == source)
