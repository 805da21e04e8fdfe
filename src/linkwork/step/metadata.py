"""Reads a program's metadata into what the document can hold."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from linkwork.artifacts.untrusted import read_small
from linkwork.core.errors import BadData
from linkwork.core.log import logger
from linkwork.core.text import listing, quoted, size_text
from linkwork.stores.encoding import encode

LARGEST_METADATA = 2**20
DEEPEST_METADATA = 64
LARGEST_METADATA_FILE = 16 * 2**20  # indentation and UTF-16 take room that BSON does not
_TOO_DEEP = f"is nested deeper than {DEEPEST_METADATA} levels"


def read_output_metadata(path: Path) -> dict[str, Any]:
    try:
        return parse_metadata(read_small(path, LARGEST_METADATA_FILE), path.name)
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise _refusal(path.name, error) from None


def parse_metadata(content: bytes, name: str) -> dict[str, Any]:
    try:
        return _parse(content, name)
    except ValueError as error:
        raise _refusal(name, error) from None


def _refusal(name: str, error: ValueError) -> BadData:
    return BadData(
        f"{quoted(name)} {error}.",
        "Write one JSON object of at most 1 MiB, and put anything larger in an artifact.",
    )


def _parse(content: bytes, name: str) -> dict[str, Any]:
    not_finite: list[str] = []

    def finite(text: str) -> float | str:
        if math.isfinite(number := float(text)):
            return number
        not_finite.append(text)
        return text

    if len(content) > LARGEST_METADATA_FILE:
        raise ValueError(f"is larger than {LARGEST_METADATA_FILE:,} bytes")
    try:
        # Given bytes, `loads` itself reads a byte-order mark and UTF-16.
        metadata = json.loads(
            content, parse_float=finite, parse_constant=finite, parse_int=_integer
        )
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except UnicodeDecodeError as error:
        raise ValueError(f"is not UTF-8 or UTF-16 text (see byte {error.start})") from None
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {error}") from None
    if not isinstance(metadata, dict):
        raise ValueError("is not a JSON object")
    if _depth(metadata) > DEEPEST_METADATA:
        raise ValueError(_TOO_DEEP)
    too_large = list(_keys_of_large_integers(metadata, ""))
    try:
        size = len(encode(metadata))
    except ValueError as error:
        raise ValueError(f"cannot be stored: {error}") from None
    if size > LARGEST_METADATA:
        raise ValueError(f"takes {size_text(size)} ({size:,} bytes) as BSON")
    if too_large:
        logger().warning(
            f"{quoted(name)} holds an integer of more than 64 bits at {listing(too_large)}. "
            "It is stored as text, with every digit."
        )
    if not_finite:
        logger().warning(
            f"{quoted(name)} holds {not_finite[0][:20]}, which JSON has no number for. "
            "NaN and infinities are stored as text."
        )
    return metadata


class _Digits(str):
    """An integer that BSON cannot hold."""


def _integer(text: str) -> int | _Digits:
    fits = len(text) <= 20 and -(2**63) <= int(text) < 2**63
    return int(text) if fits else _Digits(text)


def _keys_of_large_integers(holder: Any, path: str) -> Iterator[str]:
    """Also makes plain text of them."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, _Digits):
            holder[key] = str(value)
            yield f"{path}{key}"
        elif isinstance(value, dict | list):
            yield from _keys_of_large_integers(value, f"{path}{key}.")


def _depth(metadata: dict[str, Any]) -> int:
    depth = 0
    level: list[Any] = [metadata]
    while level:
        depth += 1
        level = [
            item
            for holder in level
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(item, dict | list)
        ]
    return depth
