"""The manifest: what a result holds, where each byte lies, and its digest."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from xxhash import xxh3_64

from linkwork.core.names import NAME_BYTES
from linkwork.core.settings.stores import parse_bucket
from linkwork.core.text import quoted

MANIFEST_KEY = "manifest.json"
MIB = 2**20
LARGEST_FRAME = 2 * MIB
_PART_BYTES = 16 * MIB
_MOST_PARTS = 10_000
_MOST_LINK_HOPS = 40  # the kernel gives up there too
_DIGEST = re.compile(r"[0-9a-f]{64}")
_BAD_PATH = re.compile(r"(^|/)\.{0,2}(/|\Z)|\x00")
Kind = Literal["file", "dir", "link"]
BLOCKS_IN_A_PART = 16
DIGITS_OF_A_BLOCK = 16


class Frame(NamedTuple):
    """One zstd frame of a pack."""

    key: str
    start: int
    length: int


@dataclass(slots=True)
class Entry:
    """One file, directory or symlink of a result.

    A file's bytes lie in an object of its own (`key`), in a pack (`frame`), or in a linked object
    (`bucket` and `key`). A large file is moved in parts, and each part is checked in 16 blocks.
    """

    path: str
    kind: Kind
    mode: int
    mtime_ns: int
    size: int = 0
    link_target: str = ""
    digests: Sequence[str] = ()  # one for each part; a plain record has none
    quick_digests: Sequence[str] = ()  # of a large file: each part's BlockHash
    part_size: int = _PART_BYTES
    key: str = ""  # a file that is an object of its own
    frame: Frame | None = None  # a packed file
    offset: int = 0  # within the unpacked frame
    etag: str | None = None  # of an object without digests, so that all parts are of one version
    is_sparse: bool = False
    bucket: str = ""  # of a linked object, whose `key` is then not relative to the result

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def parent(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def label(self) -> str:
        return f"{self.path}/" if self.kind == "dir" else self.path

    @property
    def part_count(self) -> int:
        return max(1, -(-self.size // self.part_size))

    def part(self, index: int) -> tuple[int, int]:
        """The part's offset and length."""
        start = index * self.part_size
        return start, min(self.part_size, self.size - start)


def part_size_for(size: int) -> int:
    return max(_PART_BYTES, -(-size // (_MOST_PARTS * MIB)) * MIB)


def is_safe_path(path: str) -> bool:
    return not _BAD_PATH.search(path)


def fits_a_key(key: str) -> bool:
    """Whether every store takes this key. MinIO also splits at backslashes and trims spaces."""
    try:
        encoded = key.encode()
    except UnicodeEncodeError:
        return False
    return (
        len(encoded) <= 1024
        and all(len(segment) <= NAME_BYTES for segment in encoded.split(b"/"))
        and not any(piece.strip() in (".", "..") for piece in re.split(r"[/\\]", key))
    )


def is_portable_key(key: str) -> bool:
    """Whether every store keeps the key exactly as it is spelt.

    GCS refuses line breaks, SeaweedFS turns a backslash into a slash, and R2 normalises Unicode.
    """
    return not re.search(r"[\r\n\\]", key) and unicodedata.is_normalized("NFC", key)


def escaping_links(entries: Iterable[Entry]) -> Iterator[Entry]:
    """The symlinks that lead out of their top directory, as `d/x -> ../y` does."""
    links = {entry.path: entry for entry in entries if entry.kind == "link"}
    return (link for link in links.values() if _escapes(link, links))


def _escapes(link: Entry, links: Mapping[str, Entry]) -> bool:
    *place, name = link.path.split("/")
    if not place:
        return True
    ahead, hops = [name], 0
    while ahead and hops <= _MOST_LINK_HOPS:
        name = ahead.pop()
        if name == "..":
            if len(place) == 1:
                return True
            place.pop()
        elif through := links.get("/".join([*place, name])):
            if through.link_target.startswith("/"):
                return True
            ahead += reversed(through.link_target.split("/"))
            hops += 1
        elif name not in ("", "."):
            place.append(name)
    return False


def encode_manifest(entries: Sequence[Entry], record: Mapping[str, Any]) -> list[bytes]:
    """JSON with one entry a line, in chunks, so that no second copy of it is ever held."""
    dump = json.JSONEncoder(separators=(",", ":")).encode
    format_number = 2 if any(entry.bucket for entry in entries) else 1
    # The record goes in as a string, or metadata with a "path" would be read as an entry.
    head = f'{{"format":{format_number},"record":{dump(dump(record))},"entries":['
    chunks, lines, separator = [], [head], "\n"
    for entry in entries:
        lines.append(separator + dump(_fields_of(entry)))
        separator = ",\n"
        if len(lines) == 4096:
            chunks.append("".join(lines).encode())
            lines.clear()
    return [*chunks, "".join([*lines, "\n]}\n"]).encode()]


def _fields_of(entry: Entry) -> dict[str, object]:
    fields: dict[str, object] = {
        "path": entry.path,
        "type": entry.kind,
        "mode": entry.mode,
        "mtime_ns": entry.mtime_ns,
    }
    if entry.kind == "link":
        fields["target"] = entry.link_target
    elif entry.bucket:
        fields |= {"size": entry.size, "bucket": entry.bucket, "key": entry.key, "etag": entry.etag}
    elif entry.kind == "file":
        fields |= {"size": entry.size, "sha256": entry.digests}
        if entry.quick_digests:
            fields["xxh3"] = entry.quick_digests
        if entry.is_sparse:
            fields["sparse"] = True
        if frame := entry.frame:
            fields |= {
                "key": frame.key,
                "frame": (frame.start, frame.length),
                "offset": entry.offset,
            }
        else:
            fields |= {"key": entry.key, "part_size": entry.part_size}
    return fields


def decode_manifest(data: bytes) -> list[Entry]:
    """Raises ValueError unless the entries form a tree that stays inside its directory."""
    frames: dict[Frame, Frame] = {}

    def as_entry(fields: dict[str, Any]) -> object:
        return _entry_of(fields, frames) if "path" in fields else fields

    try:
        manifest = json.loads(data, object_hook=as_entry)
        entries = list(_in_tree_order(manifest["entries"]))
    except (KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("a field is missing or of the wrong type") from None
    if link := next(escaping_links(entries), None):
        raise ValueError(f"the link {quoted(link.path)} leads out of its directory")
    return entries


def record_in(manifest: bytes) -> dict[str, Any]:
    """The copy of its record, from a manifest that has passed its check."""
    head = json.loads(manifest[: manifest.index(b"\n")] + b"]}")
    record: dict[str, Any] = json.loads(head["record"])
    return record


def _entry_of(fields: dict[str, Any], frames: dict[Frame, Frame]) -> Entry:
    kind = fields["type"]
    entry = Entry(fields["path"], "file", _non_negative(fields["mode"]), fields["mtime_ns"])
    os.fsencode(entry.path)
    if not (type(entry.mtime_ns) is int and abs(entry.mtime_ns) < 2**90):
        raise TypeError
    if kind == "dir":
        entry.kind = "dir"
    elif kind == "link" and fields["target"] and b"\0" not in os.fsencode(fields["target"]):
        entry.kind, entry.link_target = "link", fields["target"]
    elif kind == "file" and "bucket" in fields:
        entry.size, entry.bucket = _non_negative(fields["size"]), parse_bucket(fields["bucket"])
        entry.key, entry.etag = fields["key"], fields["etag"]
        if not (is_safe_path(entry.key) and entry.etag and entry.etag.isprintable()):
            raise TypeError
    elif kind == "file" and is_safe_path(fields["key"]):
        entry.size, entry.digests = _non_negative(fields["size"]), tuple(fields["sha256"])
        entry.is_sparse = fields.get("sparse") is True
        if "frame" in fields:
            start, length = map(_non_negative, fields["frame"])
            frame = Frame(fields["key"], start, length)
            entry.frame, entry.offset = (
                frames.setdefault(frame, frame),
                _non_negative(fields["offset"]),
            )
            if not 0 < length <= LARGEST_FRAME or entry.offset + entry.size > LARGEST_FRAME:
                raise TypeError
        else:
            entry.key, entry.part_size = fields["key"], max(_non_negative(fields["part_size"]), 1)
            entry.quick_digests = tuple(fields.get("xxh3", ()))
            if entry.quick_digests and not _has_blocks(entry):
                raise TypeError
        if len(entry.digests) != entry.part_count or not all(map(_DIGEST.fullmatch, entry.digests)):
            raise TypeError
    else:
        raise TypeError
    return entry


def _has_blocks(entry: Entry) -> bool:
    digests = entry.quick_digests
    is_text = all(isinstance(each, str) for each in digests)
    return is_text and len(digests) == entry.part_count and not entry.part_size % BLOCKS_IN_A_PART


def _non_negative(value: object) -> int:
    if type(value) is not int or value < 0:
        raise TypeError
    return value


def _in_tree_order(entries: Iterable[Entry]) -> Iterator[Entry]:
    kinds = {"": "dir"}
    for entry in entries:
        if not is_safe_path(entry.path) or entry.path in kinds or kinds.get(entry.parent) != "dir":
            raise ValueError(f"the path {quoted(entry.path)} is repeated or in no directory")
        kinds[entry.path] = entry.kind
        yield entry


class BlockHash:
    """Hashes a part in 16 blocks, so that a reader can check one block without the others.

    It is used like a hash from hashlib. Its digest is the blocks' XXH3 digests, joined.
    """

    def __init__(self, part_size: int) -> None:
        self._block_size = self._space = part_size // BLOCKS_IN_A_PART
        self._blocks = [xxh3_64()]

    def update(self, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while rest:
            if not self._space:
                self._blocks.append(xxh3_64())
                self._space = self._block_size
            piece, rest = rest[: self._space], rest[self._space :]
            self._blocks[-1].update(piece)
            self._space -= len(piece)

    def hexdigest(self) -> str:
        return "".join(block.hexdigest() for block in self._blocks)
