"""Uploads a result's objects: every part is hashed first, so the store checks what it receives."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, groupby

from linkwork.artifacts.local_file import LocalFile
from linkwork.artifacts.manifest import (
    MANIFEST_KEY,
    MIB,
    BlockHash,
    encode_manifest,
    fits_a_key,
    is_kept_as_spelt,
)
from linkwork.artifacts.outputs import Outputs
from linkwork.artifacts.packs import LARGEST_PACKED_FILE, build_pack, group_into_packs
from linkwork.artifacts.transfer import Task, Transfer
from linkwork.artifacts.untrusted import Opener
from linkwork.core.errors import Failure, Transient
from linkwork.core.progress import Progress
from linkwork.model.record import Fields
from linkwork.stores.connect import Stores
from linkwork.stores.ports import Body, PartedUpload

_PACKS_IN_MEMORY = 8


def upload(
    outputs: Outputs, record: Fields, prefix: str, stores: Stores, progress: Progress
) -> str:
    """Stores the files, the packs and, last, the manifest, whose digest it returns."""
    transfer, local_files = Transfer(stores, progress), outputs.local_files
    files, packs = _lay_out(local_files, prefix)
    uploads = [_FileUpload(local, prefix, transfer) for local in files]
    memory = threading.Semaphore(_PACKS_IN_MEMORY)

    def send_pack(key: str, members: Sequence[LocalFile]) -> None:
        with memory:
            body = _body_of(build_pack(key, members))
            transfer.retry(partial(stores.objects.put, prefix + key, body))
        transfer.advance(sum(member.entry.size for member in members))

    tasks = chain[Task](
        (task for file in uploads for task in file.tasks()),
        (partial(send_pack, key, members) for key, members in packs.items()),
    )
    count = len(packs) + sum(local.entry.part_count for local in files)
    size = sum(local.entry.size for local in local_files)
    try:
        with progress.showing("uploading", size):
            transfer.perform(tasks, count, size, len(local_files))
    except BaseException:
        # One try: if the store is down, the bucket's expiry rule has to do it.
        with suppress(Failure, Transient, OSError):
            for file in uploads:
                file.abort()
        raise
    manifest = _body_of(encode_manifest(outputs.entries, record))
    stores.retry(partial(stores.objects.put, prefix + MANIFEST_KEY, manifest))
    return manifest.sha256


def _lay_out(
    local_files: Sequence[LocalFile], prefix: str
) -> tuple[list[LocalFile], dict[str, list[LocalFile]]]:
    """The files that become objects of their own, and the members of each pack by its key."""
    files: list[LocalFile] = []
    packs: dict[str, list[LocalFile]] = {}
    for name, group in groupby(local_files, key=lambda local: local.origin.name):
        packed = []
        is_plain = is_kept_as_spelt(name)
        for local in group:
            entry = local.entry
            if entry.kind == "file" and (entry.path == name or entry.size > LARGEST_PACKED_FILE):
                entry.key = f"files/{entry.path}"
                if not is_plain:
                    entry.key = f"other/{len(files)}.bin"
                elif entry.path != name and not (
                    fits_a_key(prefix + entry.key) and is_kept_as_spelt(entry.key)
                ):
                    entry.key = f"dirs/{name}/{len(files)}.bin"
                files.append(local)
            else:
                packed.append(local)
        for number, members in enumerate(group_into_packs(packed)):
            stem = f"dirs/{name}/{number}" if is_plain else f"other/{len(packs)}"
            packs[f"{stem}.tar.zst"] = members
    return files, packs


def _body_of(chunks: Sequence[bytes]) -> Body:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return Body(sum(map(len, chunks)), digest.hexdigest(), lambda: chunks)


class _FileUpload:
    __slots__ = (
        "_digests",
        "_lock",
        "_parted",
        "_prefix",
        "_quick",
        "_source",
        "_transfer",
        "_unsent",
    )

    def __init__(self, local: LocalFile, prefix: str, transfer: Transfer) -> None:
        self._source, self._prefix, self._transfer = local, prefix, transfer
        self._unsent = local.entry.part_count
        self._digests = local.entry.digests = [""] * self._unsent
        self._quick = local.entry.quick_digests = [""] * self._unsent * (local.entry.size > MIB)
        self._parted: PartedUpload | None = None
        self._lock = threading.Lock()

    def tasks(self) -> Iterator[Task]:
        key, objects = self._prefix + self._source.entry.key, self._transfer.objects
        if self._source.entry.part_count == 1:
            yield partial(self._send, 0, partial(objects.put, key))
        else:
            for index in range(self._source.entry.part_count):
                yield partial(self._send_part, key, index)

    def _send_part(self, key: str, index: int) -> None:
        transfer = self._transfer
        with self._lock:
            transfer.stop_if_cancelled()
            if self._parted is None:
                self._parted = transfer.retry(partial(transfer.objects.begin_upload, key))
            parted = self._parted
        self._send(index, partial(parted.put_part, index, self._source.entry.part(index)[0]))
        with self._lock:
            self._unsent -= 1
            if not self._unsent:
                transfer.retry(parted.complete)
                self._parted = None

    def _send(self, index: int, put: Callable[[Body], None]) -> None:
        local, transfer = self._source, self._transfer
        start, length = local.entry.part(index)
        with Opener() as opener, local.opened(opener) as descriptor:

            def chunks() -> Iterator[bytes]:
                for offset in range(start, start + length, MIB):
                    transfer.stop_if_cancelled()
                    yield local.read(descriptor, offset, min(MIB, start + length - offset))

            def send() -> None:
                try:
                    put(body)
                except Transient:
                    local.check_unchanged(descriptor)  # or the digest would never match again
                    raise

            if self._quick:
                sha256, quick = hashlib.sha256(), BlockHash(local.entry.part_size)
                for chunk in chunks():
                    sha256.update(chunk)
                    quick.update(chunk)
                body, self._quick[index] = (
                    Body(length, sha256.hexdigest(), chunks),
                    quick.hexdigest(),
                )
            else:
                body = _body_of([*chunks()])
            transfer.retry(send)
        self._digests[index] = body.sha256
        transfer.advance(length)

    def abort(self) -> None:
        if self._parted:
            self._parted.abort()
