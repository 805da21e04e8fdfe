"""Turns the bytes of a file into YAML nodes, and YAML's complaints into advice."""

import json
import re
from dataclasses import dataclass

import yaml
from yaml.reader import ReaderError

from linkwork.core.text import quoted
from linkwork.pipeline.file.nodes import YAML_TAG, Mistake, Value, line_of

MOST_BYTES = 2**20
MOST_DEPTH = 50
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_JSON_TAGS = {YAML_TAG + name for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_NO_BREAK_SPACE = "this line holds a no-break space. Type a plain space."
_QUOTE_WILDCARDS = 'Put a wildcard in quotes, as in "*.fq"'
_TOO_DEEP = f"values are nested more than {MOST_DEPTH} deep. Flatten them"


def compose(data: bytes) -> Value:
    try:
        _check_events(data)
        root = yaml.compose(data, _LOADER)
    except ReaderError as error:
        before = data[: error.position].decode(json.detect_encoding(data), "replace")
        raise Mistake(
            len(_LINE_BREAK.split(before)),
            "this line holds a NUL, another control character or bytes that are not UTF-8. "
            "Remove them, or save the file as UTF-8.",
        ) from None
    except yaml.MarkedYAMLError as error:
        raise _explain(error, data) from None
    if root is None:
        raise Mistake(1, "the file is empty. Start with `works:`, and give each work a `run`.")
    return Value(root, "", line_of(root))


@dataclass
class _Extent:
    """How large and how deep a node is once its aliases are written out."""

    anchor: str | None
    size: int = 1
    depth: int = 0


def _check_events(data: bytes) -> None:
    """Bounds what follows. The C parser does not recurse, but the composer does, and can crash."""
    unfinished = [_Extent(None)]
    anchored: dict[str | None, _Extent] = {}
    documents = size = 0
    for event in yaml.parse(data, _LOADER):
        line = event.start_mark.line + 1 if event.start_mark else 1
        finished = None
        if isinstance(event, yaml.ScalarEvent):
            _check_tag(event.tag, line)
            if not event.style and re.match(r"[\w.@-]+:\xa0", event.value):  # meant as a key
                raise Mistake(line, _NO_BREAK_SPACE)
            if "\0" in event.value:
                raise Mistake(line, r"a value cannot hold a NUL. For \0 as typed, use 'quotes'.")
            finished = _Extent(event.anchor, 1 + len(event.value))
            size += finished.size
        elif isinstance(event, yaml.CollectionStartEvent):
            _check_tag(event.tag, line)
            unfinished.append(_Extent(event.anchor))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            finished = unfinished.pop()
        elif isinstance(event, yaml.AliasEvent):
            if any(outer.anchor == event.anchor for outer in unfinished):
                raise Mistake(line, f"the alias *{event.anchor} is inside its anchor. Remove it.")
            if not (finished := anchored.get(event.anchor)):
                raise Mistake(
                    line,
                    f"YAML reads *{event.anchor} as an alias, but no &{event.anchor} comes before "
                    f"it. {_QUOTE_WILDCARDS}.",
                )
            if (size := size + finished.size) > MOST_BYTES:
                raise Mistake(line, "the aliases expand the file past 1 MiB. Use fewer of them.")
        elif isinstance(event, yaml.DocumentStartEvent) and (documents := documents + 1) > 1:
            raise Mistake(line, "a second YAML document starts here. Remove the --- before it.")
        if finished:
            anchored[finished.anchor] = finished
            unfinished[-1].size += finished.size
            unfinished[-1].depth = max(unfinished[-1].depth, finished.depth + 1)
        if len(unfinished) - 1 + unfinished[-1].depth > MOST_DEPTH:
            raise Mistake(line, f"{_TOO_DEEP}.")


def _check_tag(tag: str | None, line: int) -> None:
    # YAML would silently drop the ! of `run: ! grep error log`.
    if tag and tag not in _JSON_TAGS:
        raise Mistake(
            line,
            f"YAML reads {quoted(tag.replace(YAML_TAG, '!!'))} as a tag, which has no meaning "
            "here. Remove it, or put the value in quotes.",
        )


def _explain(error: yaml.MarkedYAMLError, data: bytes) -> Mistake:
    mark = error.problem_mark
    index, column = (mark.line, mark.column) if mark else (0, 0)
    lines = _LINE_BREAK.split(data.decode(json.detect_encoding(data), "replace"))
    text = lines[index] if index < len(lines) else ""
    problem, context = error.problem or "", error.context or ""
    # YAML notices a key without its space only on the next line.
    for number in range(max(index - 1, 0), min(index + 1, len(lines))):
        if re.search(r"(^ *|:)\xa0", lines[number]):
            return Mistake(number + 1, _NO_BREAK_SPACE)
    if "nesting depth" in problem:
        advice = _TOO_DEEP
    elif text.startswith("```"):
        advice = "this line is a Markdown fence. Remove it"
    elif "alias" in context:
        advice = f"YAML reads a value that starts with * as an alias. {_QUOTE_WILDCARDS}"
    elif text[column : column + 1] == "\t":
        advice = "YAML does not allow a tab here. Indent with spaces"
    elif "duplicate anchor" in context:
        advice = "this anchor's name is already in use. Rename it"
    elif "mapping values" in problem:
        advice = (
            'YAML reads ": " as the start of a mapping. Put a value that holds it in quotes, or '
            "on lines of its own under `|`. If this is a key, check the indentation up to here"
        )
    else:
        if context and error.context_mark:
            problem += f" {context} from line {error.context_mark.line + 1}"
        advice = (
            f"this is not YAML: {problem}. Check the indentation, brackets and quotes, and put a "
            "value with punctuation in 'quotes'"
        )
    return Mistake(min(index + 1, len(lines)), f"{advice}.")
