"""Documents as BSON, which both stores keep, and as plain JSON, which programs get."""

import base64
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import bson
from bson.codec_options import CodecOptions, DatetimeConversion
from bson.dbref import DBRef

from linkwork.core.errors import BadData
from linkwork.core.text import iso_time
from linkwork.stores.ports import PAGE_BYTES

DOCUMENT_BYTES = 16 * 2**20
CODEC: CodecOptions[dict[str, Any]] = CodecOptions(
    tz_aware=True, tzinfo=UTC, datetime_conversion=DatetimeConversion.DATETIME_AUTO
)


def encode(fields: Mapping[str, Any]) -> bytes:
    """Raises ValueError, with the reason, for what BSON cannot hold."""
    try:
        return bson.encode(fields, codec_options=CODEC)
    except OverflowError:
        raise ValueError("an integer does not fit in 64 bits") from None
    except UnicodeEncodeError:
        raise ValueError("a string holds half of a surrogate pair") from None
    except bson.InvalidDocument:
        raise ValueError("a key holds a NUL character") from None


def decode(data: bytes) -> dict[str, Any]:
    try:
        return bson.decode(data, codec_options=CODEC)
    except (bson.errors.BSONError, TypeError):
        raise BadData("the store holds a damaged document.", "Restore it.") from None


class Encoded(Sequence[dict[str, Any]]):
    """Documents kept as BSON and decoded on access. As dicts they take several times the memory."""

    def __init__(self, documents: Iterable[bytes]) -> None:
        self._documents = list(documents)

    @classmethod
    def page_of(cls, documents: Iterable[bytes]) -> "Encoded":
        taken, size = [], 0
        for data in documents:
            taken.append(data)
            if (size := size + len(data)) >= PAGE_BYTES:
                break
        return cls(taken)

    def __len__(self) -> int:
        return len(self._documents)

    def __getitem__(self, index: Any) -> Any:
        return decode(self._documents[index])


def plain(value: Any) -> Any:
    """The same value in the types of strict JSON."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, datetime):
        return iso_time(value)
    if isinstance(value, DBRef):  # the driver's reading of any object with $ref and $id
        return plain(value.as_doc())
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if isinstance(value, (dict, Mapping)):  # asking for a dict first is several times quicker
        return {key: item if type(item) is str else plain(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)  # "NaN", "Infinity"
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value)
