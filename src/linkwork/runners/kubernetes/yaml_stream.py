"""Writes and edits streams of YAML documents, so that kubectl reads each value as it was meant.

YAML readers disagree on `no`, `010` and `1e3`. So nothing here decides what those mean: a scalar
that was unquoted stays unquoted, and any other text that looks like those is written in quotes.
"""

import codecs
import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import yaml

from linkwork.core.errors import BadConfig

if TYPE_CHECKING or not yaml.__with_libyaml__:
    from yaml import SafeLoader
else:
    from yaml import CSafeLoader as SafeLoader  # takes tabs where kubectl does

Edit = Callable[[Any], Any]  # returns its argument itself to leave it alone

_TAG = "tag:yaml.org,2002:"
_BARE = "!bare"
_BOOLEAN = r"y|n|yes|no|on|off|true|false"
_MAYBE_TYPED = re.compile(
    rf"(?ai)[-+]?\.?_*[0-9]([\w.:+-]*[\w.])?|[-+]?\.(inf|nan)|{_BOOLEAN}",
)
_NEEDS_QUOTES = re.compile(rf"(?si)[-+]?[._0-9].*|=|{_BOOLEAN}")
_TYPED = re.compile(rf"(?i)[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|{_BOOLEAN}")
_DOCUMENT_START = re.compile(r"(?m)^(?=---(?:[ \t\r]|$))")
_HEAD = re.compile(r"(?:[ \t]*(?:#.*)?\r?\n|---[ \t]*(?:#.*)?\r?\n)*")


class _Bare(str):
    """An unquoted scalar, which some reader may take for a number or a boolean."""


def is_text(value: object) -> bool:
    """Whether kubectl reads it as a string."""
    return isinstance(value, str) and not (isinstance(value, _Bare) and _TYPED.fullmatch(value))


def value_at(value: Any, *path: str) -> Any:
    """value[a][b] for the path a, b. None if a key is missing, or something is not a mapping."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def edit_stream(content: bytes, edit: Edit, *, holding: str) -> str:
    """Applies `edit` to each document of YAML or JSON, and returns YAML.

    A YAML document that does not contain the text `holding` is copied without being parsed.
    """
    text = _decoded(content)
    if (values := _json_values(text)) is not None:
        return "".join(f"---\n{as_yaml([edit(value)])}" for value in values)
    parts, line = [], 1
    for part in _DOCUMENT_START.split(text):
        parts.append(_edit_document(part, line, edit) if holding in part else part)
        line += part.count("\n")
    return "".join(parts)


def _decoded(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # from PowerShell
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadConfig(f"the input is not UTF-8, at byte {error.start}.", "Convert it.") from None


def _json_values(text: str) -> list[Any] | None:
    """A YAML parser would refuse JSON's surrogate pairs, and one object after another."""
    decoder, values = json.JSONDecoder(parse_int=_Bare, parse_float=_Bare), []
    with suppress(ValueError):
        while (text := text.lstrip()).startswith("{"):
            value, end = decoder.raw_decode(text)
            values.append(value)
            text = text[end:]
    return values if values and not text else None


def _edit_document(part: str, first_line: int, edit: Edit) -> str:
    try:
        before = list(yaml.load_all(part, _Loader))
    except yaml.YAMLError as error:
        # Not the parser's whole message, which quotes the line: that may be a Secret's.
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", None)
        raise BadConfig(
            f"the input is not YAML, at line {first_line + (mark.line if mark else 0)}: "
            f"{problem or 'its document holds a control character'}.",
            "Mend that.",
        ) from None
    after = [edit(document) for document in before]
    if all(old is new for old, new in zip(before, after, strict=True)):
        return part
    head = _HEAD.match(part)  # Helm names each document's source in a comment there
    assert head
    return (head[0] or ("---\n" if part.startswith("---") else "")) + as_yaml(after)


def as_yaml(documents: list[Any]) -> str:
    """PyYAML alone leaves text such as 1e3, 08 and N bare, which kubectl does not read as text."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**30)


class _Loader(SafeLoader):
    def resolve(self, kind: type, value: str, implicit: tuple[bool, bool]) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        if kind is not yaml.ScalarNode or not implicit[0] or tag in (f"{_TAG}null", f"{_TAG}merge"):
            return tag
        return _BARE if _MAYBE_TYPED.fullmatch(value) else f"{_TAG}str"


_Loader.add_constructor(_BARE, lambda _, node: _Bare(node.value))
for _name in ("bool", "int", "float", "binary", "timestamp"):  # only where the tag is written out
    _Loader.add_constructor(_TAG + _name, lambda _, node: node)


class _Dumper(yaml.SafeDumper):
    def resolve(self, kind: type, value: str, implicit: tuple[bool, bool]) -> str:
        if kind is yaml.ScalarNode and implicit[0] and _MAYBE_TYPED.fullmatch(value):
            return _BARE
        return str(super().resolve(kind, value, implicit))  # type: ignore[no-untyped-call]

    def ignore_aliases(self, data: object) -> bool:
        return not isinstance(data, dict | list)


def _text_node(_: _Dumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else '"' if _NEEDS_QUOTES.fullmatch(text) else None
    return yaml.ScalarNode(f"{_TAG}str", text, style=style)


def _float_node(dumper: _Dumper, number: float) -> yaml.ScalarNode:
    return yaml.ScalarNode(_BARE, dumper.represent_float(number).value)


_Dumper.add_representer(float, _float_node)
_Dumper.add_representer(str, _text_node)
_Dumper.add_representer(_Bare, lambda _, text: yaml.ScalarNode(_BARE, str(text)))
_Dumper.add_representer(bool, lambda _, value: yaml.ScalarNode(_BARE, str(value).lower()))
_Dumper.add_representer(int, lambda _, value: yaml.ScalarNode(_BARE, str(value)))
_Dumper.add_representer(yaml.ScalarNode, lambda _, node: yaml.ScalarNode(node.tag, node.value))
