"""Fields of the user's own in a target's document. They are no results, and have no history."""

import json
import re

from linkwork.core.errors import BadData
from linkwork.core.text import quoted
from linkwork.step.metadata import parse_metadata
from linkwork.stores.ports import Change

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,63}")  # nothing that a store takes for a path
_TAKEN = ("id", "works", "metadata")


def parse_field(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError("must be a letter and then up to 63 letters, digits, _ or -")
    if name in _TAKEN:
        raise ValueError("is Linkwork's own. Choose another name")
    return name


def setting_field(target: str, name: str, value: object) -> Change:
    """None removes the field, and creates no document for that."""
    if value is None:
        return Change({"id": target}, unset=[name])
    try:
        text = json.dumps({name: value})
    except (TypeError, ValueError, RecursionError) as error:
        raise BadData(f"the field {quoted(name)} must be what JSON can hold: {error}.") from None
    return Change({}, parse_metadata(text.encode(), name))
