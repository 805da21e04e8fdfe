"""The key `params`, and the references that a value of the file may hold."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

from linkwork.core.errors import BadConfig
from linkwork.core.text import listing, quoted
from linkwork.model.wiring import OWN_TARGET, PLACEHOLDER, PLAIN_DOLLAR
from linkwork.pipeline.file.nodes import Value

PARAMS = "params"
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_SAME_FOR_EVERY_TARGET = (
    "Its values are the same on every target, so only ${params.NAME} fits there"
)
# Such as $params.Q, ${{ params.Q }}, ${param.Q} and ${ sample.r1 }. A shell's ${F%.gz} is none.
_NEAR_MISS = re.compile(
    r"(?i)\$[{( ]*params?\b[^ ]*|\{[{ ]*params\.[^ ]*|\$\{[{ ]*[\w-]+\.[^}]*\}?|\$\{[{ ]*target *\}"
)


@dataclass(frozen=True)
class Params:
    values: Mapping[str, str]

    @classmethod
    def read(cls, section: Value | None, overrides: Mapping[str, str], origin: str) -> "Params":
        """A param without a value must be given one with --set."""
        entries = section.entries("a mapping, as in {QUALITY: 20}") if section else {}
        for name in overrides.keys() - entries.keys():
            raise BadConfig(
                f"{quoted(origin)} has no param {quoted(name)}.", _choices(name, entries) + "."
            )
        values = {}
        for name, value in entries.items():
            if not _NAME.fullmatch(name):
                raise value.mistake("is not a param's name. Use letters, digits, _ and -")
            if value.is_omitted and name not in overrides:
                raise value.mistake(f'has no value. Write one, or "", or pass --set {name}=VALUE')
            values[name] = overrides[name] if name in overrides else value.text()
        return cls(values)

    def value_of(self, name: str, at: Value) -> str:
        if name not in self.values:
            raise at.mistake(
                f"names the unknown param {quoted(name)}. {_choices(name, self.values)}"
            )
        return self.values[name]

    def in_matrix(self, value: Value) -> str:
        pieces = list(self._pieces(value.text(), value, is_strict=False))
        for text, is_reference in pieces:
            if is_reference:
                raise value.mistake(f"holds {text}. {_SAME_FOR_EVERY_TARGET}")
        return "".join(text for text, _ in pieces)

    def in_env(self, value: Value) -> str:
        pieces = list(self._pieces(value.text(), value, is_strict=False))
        if (OWN_TARGET, True) in pieces:
            raise value.mistake(f"holds {OWN_TARGET}. A program has its target in $LW_TARGET_ID")
        return _joined(pieces)

    def in_pattern(self, text: str, at: Value) -> str:
        """For a `target`, and a value of `where`."""
        return _joined(list(self._pieces(text, at, is_strict=True)))

    def in_fixed(self, value: Value) -> str:
        """For a work's own `target`, and a value of `when`."""
        list(self._pieces(value.text(), value, is_strict=True))
        return self.in_matrix(value)

    def _pieces(self, text: str, at: Value, *, is_strict: bool) -> Iterator[tuple[str, bool]]:
        """Plain text, and the references that are left for each target. A param's is plain."""
        start = 0
        for found in PLACEHOLDER.finditer(text):
            if found[0] == PLAIN_DOLLAR:
                continue
            yield self._plain(text[start : found.start()], at, is_strict=is_strict), False
            start = found.end()
            if found["name"] == PARAMS:
                yield self.value_of(found["key"], at), False
            elif self.values and str(found["name"]).lower() in ("param", PARAMS):
                raise _no_reference(found[0], at)
            else:
                yield found[0], True
        yield self._plain(text[start:], at, is_strict=is_strict), False

    def _plain(self, text: str, at: Value, *, is_strict: bool) -> str:
        for found in re.finditer(r"\$\{(\w*)[^ }]*\}?", text):
            if is_strict or found[1] in self.values:
                raise _no_reference(found[0], at)
        if near := _NEAR_MISS.search(text):
            raise _no_reference(near[0], at)
        return text


def _joined(pieces: list[tuple[str, bool]]) -> str:
    """Text in which only these references will be filled in, whatever the rest holds."""
    whole = "".join(text for text, _ in pieces)
    references = [text for text, is_reference in pieces if is_reference]
    if [found[0] for found in PLACEHOLDER.finditer(whole)] == references:
        return whole
    return "".join(
        t if is_reference else t.replace("$", PLAIN_DOLLAR) for t, is_reference in pieces
    )


def _no_reference(text: str, at: Value) -> Exception:
    return at.mistake(
        f"holds {quoted(text[:80])}, which looks like a reference but is none. Write "
        "${params.NAME} or ${work.key} or, in a `target` or `where`, ${target}"
    )


def _choices(name: str, known: Mapping[str, object]) -> str:
    if not known:
        return "Declare it under `params`"
    near = get_close_matches(name, known, 1) or [n for n in known if n.lower() == name.lower()]
    return (f"Did you mean {near[0]}? " if near else "") + f"It has: {listing(known)}"
