"""Packs: standard tar streams, compressed in independent zstd frames.

No file spans two frames, so one ranged read fetches any file.
"""

import hashlib
import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import zstandard

from linkwork.artifacts.local_file import LocalFile
from linkwork.artifacts.manifest import LARGEST_FRAME, MIB, Entry, Frame
from linkwork.artifacts.untrusted import Opener

LARGEST_PACKED_FILE = MIB
PACK_BYTES = 4 * MIB
FRAME_BYTES = 256 * 1024
_BLOCK = tarfile.BLOCKSIZE
_TAR_TYPES = {"file": tarfile.REGTYPE, "dir": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_FILE_HEADER_END = tarfile.TarInfo().tobuf(tarfile.GNU_FORMAT)[156:]  # all after the checksum
_FILE_HEADER_END_SUM = sum(_FILE_HEADER_END) + sum(b" " * 8)


def group_into_packs(files: Iterable[LocalFile]) -> Iterator[list[LocalFile]]:
    members: list[LocalFile] = []
    size = 0
    for file in files:
        members.append(file)
        size += file.entry.size + 2 * _BLOCK + len(file.entry.path)
        if size >= PACK_BYTES:
            yield members
            members, size = [], 0
    if members:
        yield members


def build_pack(key: str, members: Sequence[LocalFile]) -> list[bytes]:
    """Returns the pack's frames, and sets `digests`, `frame` and `offset` in each file's entry."""
    compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
    frames: list[bytes] = []
    stream, in_frame, start = bytearray(), [], 0
    with Opener() as opener, _raising_memory_error():
        for file in members:
            entry = file.entry
            stream += _header(entry)
            if entry.kind == "file":
                with file.opened(opener) as descriptor:
                    content = file.read(descriptor, 0, entry.size)
                entry.digests, entry.offset = (hashlib.sha256(content).hexdigest(),), len(stream)
                stream += content
                stream += bytes(-entry.size % _BLOCK)
                in_frame.append(entry)
            if file is members[-1]:
                stream += bytes(2 * _BLOCK)  # the end of the archive
            elif len(stream) < FRAME_BYTES:
                continue
            # Copied, because the compressor returns its whole worst-case buffer.
            frames.append(bytes(memoryview(compressor.compress(stream))))
            frame = Frame(key, start, len(frames[-1]))
            for packed in in_frame:
                packed.frame = frame
            stream, in_frame, start = bytearray(), [], start + frame.length
    return frames


def _header(entry: Entry) -> bytes:
    name, seconds = os.fsencode(entry.path), entry.mtime_ns // 10**9
    if entry.kind == "file" and len(name) < 100 and 0 <= seconds < 8**11:
        # The same bytes as tarfile writes below. With tarfile for every header, publishing
        # 5,000 files of 16 KiB takes a fifth more CPU time.
        numbers = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % (
            entry.mode & 0o777,
            0,
            0,
            entry.size,
            seconds,
        )
        checksum = sum(name) + sum(numbers) + _FILE_HEADER_END_SUM
        return b"%b%b%06o\0 %b" % (name.ljust(100, b"\0"), numbers, checksum, _FILE_HEADER_END)
    header = tarfile.TarInfo(entry.path)
    header.type, header.size, header.mode = _TAR_TYPES[entry.kind], entry.size, entry.mode & 0o777
    header.mtime, header.linkname = seconds, entry.link_target
    return header.tobuf(tarfile.GNU_FORMAT)


class Unpacker:
    """Not to be shared between threads."""

    def __init__(self) -> None:
        self._decompressor = zstandard.ZstdDecompressor()

    def unpack(self, frame: bytes | bytearray) -> memoryview | None:
        """The frame's part of the tar stream, or None if the frame is damaged."""
        with suppress(zstandard.ZstdError), _raising_memory_error():
            if 0 < zstandard.frame_content_size(frame) <= LARGEST_FRAME:
                return memoryview(self._decompressor.decompress(frame))
        return None


@contextmanager
def _raising_memory_error() -> Iterator[None]:
    """zstd raises the same exception for a lack of memory as for damaged data."""
    try:
        yield
    except zstandard.ZstdError as error:
        if "not enough memory" in str(error):
            raise MemoryError from None
        raise
