"""Picks the lines of a manifest that some items could name, as it is downloaded.

A manifest has one entry a line, which starts with its path. Skipping lines takes a fortieth of the
time of parsing them, so `lw cat` of one file among 300,000 needs half a second and not five.
"""

import json
from collections.abc import Iterable, Sequence

_ENTRY = b'{"path":"'


def excerpt_of(chunks: Iterable[bytes], items: Sequence[str]) -> bytes:
    """A valid manifest with at least the named entries, their contents and their parents."""
    wanted = tuple({start for item in items for start in _line_starts(item)})
    kept, unfinished = [], b""
    for chunk in chunks:
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        lines = [line for line in lines if line.startswith(wanted) or not line.startswith(_ENTRY)]
        kept.append(b"\n".join([*lines, b""]))
    # The entry that is now the last must lose its comma.
    return b"".join([*kept, unfinished]).replace(b"},\n]}", b"}\n]}")


def _line_starts(item: str) -> list[bytes]:
    """For `d/e/x*.txt`, the lines of exactly `d` and `d/e`, and of any path that starts `d/e/x`."""
    literal = item.removeprefix("./").partition("*")[0].removesuffix("?").rstrip("/")
    parents = [literal[:at] for at, character in enumerate(literal) if character == "/"]
    return [_line_start(literal), *(_line_start(parent) + b'"' for parent in parents)]


def _line_start(path: str) -> bytes:
    return _ENTRY + json.dumps(path)[1:-1].encode()
