"""Writes stars over secrets in a stream, as images/wrapper/lw-wrap.c does in a pod."""

import os
import re
from collections.abc import Iterable

_SHORTEST_PIECE = 4  # a secret in JSON must not hide every brace
# `set -x` puts quotes and escapes around these bytes, and prints what lies between them as it is.
_QUOTED_BY_SHELLS = re.compile(rb"""[^!-~]|['"\\$`]""")


def _forms_of(secret: bytes) -> set[bytes]:
    pieces = (each.strip() for each in (*secret.split(b"\n"), *_QUOTED_BY_SHELLS.split(secret)))
    escaped = re.sub(rb"(?s).", rb"\\\g<0>", secret.strip())  # as bash traces [[ x == "$KEY" ]]
    forms = {secret.strip(), escaped, *(each for each in pieces if len(each) >= _SHORTEST_PIECE)}
    return forms - {b""}


class Mask:
    """Replaces each byte of a secret by a star.

    A secret can arrive in two reads, so bytes that could be the start of one are held back.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = {form for secret in secrets for form in _forms_of(os.fsencode(secret))}
        self._held = self._held_masked = b""

    def feed(self, data: bytes) -> bytes:
        """What may be shown by now. No data means that the stream has ended."""
        if not self._secrets:
            return data
        plain, masked = self._held + data, bytearray(self._held_masked + data)
        shown = len(plain)
        for secret in self._secrets:
            found = -1
            while (found := plain.find(secret, found + 1)) >= 0:
                masked[found : found + len(secret)] = b"*" * len(secret)
            if data:
                shown = min(shown, _start_of_unfinished(secret, plain))
        self._held, self._held_masked = plain[shown:], bytes(masked[shown:])
        return bytes(masked[:shown])


def _start_of_unfinished(secret: bytes, data: bytes) -> int:
    start = max(len(data) - len(secret), -1)
    while (start := data.find(secret[0], start + 1)) >= 0:
        if secret.startswith(data[start:]):
            return start
    return len(data)
