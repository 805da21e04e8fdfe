"""Copies an attempt's log to the bucket, from a thread of its own. It never fails a step."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count, islice
from pathlib import Path

from linkwork.artifacts.untrusted import Opener
from linkwork.core.errors import Occupied, as_failure
from linkwork.core.log import logger
from linkwork.ledger.attempt_entries import LOG_FOLDER, SECONDS_BETWEEN_RENEWALS
from linkwork.ledger.attempt_writers import check_space_for_a_log, remove_log_entry, write_log_entry
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import Attempt
from linkwork.model.record import Fields
from linkwork.status.kept_logs import (
    ENDED,
    RING,
    RUNNING,
    SECONDS_BETWEEN_SIGNS_OF_LIFE,
    SEGMENT_BYTES,
    STATE_KEY,
    key_of,
)
from linkwork.stores.connect import Stores
from linkwork.stores.ports import Body
from linkwork.stores.retry import Retry

_SECONDS_BETWEEN_COPIES = 2
_SECONDS_FOR_THE_LAST_COPY = 10
_MOST_NAMES_LISTED = 100


class LogUploader:
    """An attempt that commits before the first copy needs no entry in `_lw.logs`.

    Its record already names the prefix under which the log lies.
    """

    def __init__(self, attempt: Attempt, pod: str, directory: Path | None, stores: Stores) -> None:
        self._attempt, self._pod, self._directory = attempt, pod, directory
        self._stores = replace(stores, retry=Retry(0))  # the next copy is the retry
        self._sizes: dict[int, int] = {}  # of the segments in the bucket
        self._renew_at = self._sign_of_life_at = 0.0
        self._has_entry = self._has_warned = False
        self._may_overwrite, self._serials = True, count(1)
        self._began_at = self._copy_at = time.monotonic()
        self._ending: Fields | None = None
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)
        self._thread.start()

    def close(self, ending: Fields | None) -> None:
        """`ending` goes into the entry. It is None if the attempt's result is in the document."""
        self._ending = ending
        self._has_ended.set()
        self._thread.join(_SECONDS_FOR_THE_LAST_COPY)
        if self._thread.is_alive():
            self._warn("the stores are too slow")

    def _keep(self) -> None:
        while not self._has_ended.wait(_SECONDS_BETWEEN_COPIES):
            self._trying(self._copy_while_running)
        self._stores = replace(self._stores, retry=Retry(_SECONDS_FOR_THE_LAST_COPY / 2))
        self._trying(self._copy_the_rest)

    def _trying(self, copy: Callable[[], None]) -> None:
        try:
            copy()
        except Exception as error:
            self._warn(str(as_failure(error)))

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger().warning(f"the log may not be kept whole: {cause}")

    def _copy_while_running(self) -> None:
        now = time.monotonic()
        if now >= self._renew_at:
            self._write_entry({})
            self._renew_at = now + SECONDS_BETWEEN_RENEWALS
        if now >= self._sign_of_life_at:
            self._put(STATE_KEY, RUNNING % next(self._serials))
            self._sign_of_life_at = now + SECONDS_BETWEEN_SIGNS_OF_LIFE
        if self._may_overwrite or now >= self._copy_at:
            self._copy_segments()
            # Copies that replace nothing pile up, so each waits until the attempt is twice as old.
            self._copy_at = 2 * now - self._began_at

    def _copy_the_rest(self) -> None:
        is_followed = self._has_entry
        if self._ending is not None and not self._has_entry:
            self._write_entry({})
        try:
            self._copy_segments()
            if is_followed or self._ending is not None:
                self._put(STATE_KEY, ENDED)
        finally:  # last, so that whoever sees the end finds the whole log
            if self._ending is not None:
                self._write_entry(self._ending)
            elif self._has_entry:
                remove_log_entry(self._attempt, Ledger(self._stores))

    def _write_entry(self, ending: Fields) -> None:
        ledger = Ledger(self._stores)
        if not self._has_entry:
            check_space_for_a_log(self._attempt.target, ledger)
        write_log_entry(self._attempt, self._pod, ending, ledger)
        self._has_entry = True

    def _copy_segments(self) -> None:
        # All are read first: under a flood, they are gone by the time that one is uploaded.
        for number, data in list(self._changed_segments()):
            self._put(key_of(number), b"%d\n%s" % (number, data))
            self._sizes[number] = len(data)

    def _changed_segments(self) -> Iterator[tuple[int, bytes]]:
        """The program can write here too, so nothing is followed or trusted."""
        if self._directory is None:
            return
        root, name = self._directory.parent, self._directory.name
        with Opener() as opener, suppress(OSError):
            directory = opener.open(root, name, os.O_DIRECTORY)
            try:
                with os.scandir(directory) as entries:
                    names = [entry.name for entry in islice(entries, _MOST_NAMES_LISTED)]
            finally:
                os.close(directory)
            numbers = sorted({int(each) for each in names if each.isdecimal() and len(each) < 13})
            for number in (n for n in numbers if n == 0 or n > numbers[-1] - RING):
                with suppress(OSError), open(opener.open(root, f"{name}/{number}"), "rb") as file:
                    status = os.fstat(file.fileno())
                    size = min(status.st_size, SEGMENT_BYTES)
                    if stat.S_ISREG(status.st_mode) and size > self._sizes.get(number, 0):
                        yield number, file.read(size)

    def _put(self, key: str, data: bytes) -> None:
        body = Body(len(data), hashlib.sha256(data).hexdigest(), lambda: [data])
        key, put = self._attempt.prefix + LOG_FOLDER + key, self._stores.objects.put
        if self._may_overwrite:
            try:
                return self._stores.retry(partial(put, key, body))
            except Occupied:
                self._may_overwrite = False
        self._stores.retry(partial(put, f"{key}.{next(self._serials)}", body))
