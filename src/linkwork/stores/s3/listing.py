"""One page of a bucket's listing."""

import posixpath
import re
import unicodedata
from dataclasses import replace
from datetime import datetime
from urllib.parse import unquote_plus

from linkwork.core.errors import Transient
from linkwork.stores.ports import Listed
from linkwork.stores.s3.http import Endpoint

_MOST_EMPTY_PAGES = 10_000  # each stands for about 1,000 deleted objects
_OF_AN_ATTEMPT = re.compile(r"[^/]+/[^/]+/[0-9a-f]{32}/")


def list_page(endpoint: Endpoint, prefix: str, after: str) -> tuple[list[Listed], bool]:
    """The next objects under `prefix`, and whether more follow.

    Some stores change a key: SeaweedFS turns a backslash in a target's id into a slash, and R2
    normalises Unicode. They find an object by either spelling, but list it only by their own. So
    each spelling is tried, and the keys are returned with `prefix` as it was given.
    """
    spellings = _spellings_of(prefix)
    for spelling in spellings:
        start = after and spelling + after.removeprefix(prefix)
        objects, has_more = _first_filled_page(
            endpoint, spelling, start if spellings[1:] else after
        )
        if objects:
            break
    if spellings[1:]:
        objects = [replace(item, key=_respelt(item.key, spellings)) for item in objects]
    return objects, has_more


def _spellings_of(prefix: str) -> list[str]:
    """The prefix as given, as R2 stores it and as SeaweedFS stores it.

    Only a prefix with an attempt's id gets other spellings, since no other target can share that.
    """
    if not _OF_AN_ATTEMPT.match(prefix):
        return [prefix]
    as_a_path = posixpath.normpath(prefix.replace("\\", "/")).lstrip("/") + "/"
    spellings = [prefix, unicodedata.normalize("NFC", prefix)]
    return list(dict.fromkeys([*spellings, as_a_path] if "\\" in prefix else spellings))


def _respelt(key: str, spellings: list[str]) -> str:
    return next((spellings[0] + key[len(s) :] for s in spellings if key.startswith(s)), key)


def _first_filled_page(endpoint: Endpoint, prefix: str, after: str) -> tuple[list[Listed], bool]:
    """A store that has met only deleted objects for a while sends an empty page, and a token."""
    query = {"encoding-type": "url", "list-type": "2", "prefix": prefix}
    position, tokens = {"start-after": after} if after else {}, {""}
    while len(tokens) <= _MOST_EMPTY_PAGES:
        content = endpoint.exchange("GET", "", query | position)[1]
        reply = endpoint.parse(content, "ListBucketResult")
        decode = unquote_plus if reply.findtext("{*}EncodingType") == "url" else str
        objects = [
            Listed(
                key=decode(item.findtext("{*}Key", "")),
                size=int(item.findtext("{*}Size", "")),
                modified=datetime.fromisoformat(item.findtext("{*}LastModified", "")),
                etag=item.findtext("{*}ETag", ""),
            )
            for item in reply.iterfind("{*}Contents")
        ]
        has_more = reply.findtext("{*}IsTruncated") == "true"
        if not has_more or (objects and objects[-1].key != after):
            return objects, has_more
        if objects or (token := reply.findtext("{*}NextContinuationToken", "")) in tokens:
            break
        tokens.add(token)
        position = {"continuation-token": token}
    raise Transient(f"{endpoint.name} sends a listing that does not advance")
