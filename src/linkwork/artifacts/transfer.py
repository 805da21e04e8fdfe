"""Runs the jobs of one upload or download side by side, and stops them all at the first failure."""

import threading
from collections.abc import Callable, Iterable

from linkwork.artifacts.manifest import MIB
from linkwork.progress import Progress
from linkwork.stores.connect import Stores
from linkwork.stores.retry import Retry

Job = Callable[[], None]
_THREADS_FOR_LARGE_JOBS = 8
_THREADS_FOR_SMALL_JOBS = 32  # they spend their time waiting for replies


class _Cancelled(Exception):
    pass


class Transfer:
    def __init__(self, stores: Stores, progress: Progress) -> None:
        self._cancelled = threading.Event()
        self._concurrency = stores.concurrency
        self._progress = progress
        self.objects = stores.objects
        self.retry = Retry(stores.retry.limit, self._cancelled)

    def advance(self, size: int) -> None:
        self.stop_if_cancelled()
        self._progress.advance(size)

    def stop_if_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise _Cancelled

    def run(self, jobs: Iterable[Job], count: int, size: int) -> None:
        """Takes `count` jobs, which move `size` bytes in all, from `jobs` as threads come free."""
        are_small = size < count * MIB
        threads = self._concurrency or (
            _THREADS_FOR_SMALL_JOBS if are_small else _THREADS_FOR_LARGE_JOBS
        )
        waiting, lock = iter(jobs), threading.Lock()
        failures: list[BaseException] = []

        def work() -> None:
            try:
                while not self._cancelled.is_set():
                    with lock:
                        job = next(waiting, None)
                    if job is None:
                        return
                    job()
            except BaseException as error:
                failures.append(error)
                self._cancelled.set()

        workers = [threading.Thread(target=work, daemon=True) for _ in range(min(threads, count))]
        try:
            for worker in workers:
                worker.start()
            for worker in workers:
                worker.join()
        except BaseException:
            # A signal. The caller is about to clean up, so the workers get a moment to stop.
            self._cancelled.set()
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join(1 / len(workers))
            raise
        if failures:
            raise failures[0]
