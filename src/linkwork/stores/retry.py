"""The one retry policy: backoff with jitter, until a store has failed for too long."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

import tenacity

from linkwork.core.errors import Transient, Unavailable, WrongDigest
from linkwork.core.log import logger
from linkwork.core.text import duration_text

T = TypeVar("T")
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.05, max=5)
_SECONDS_BETWEEN_WARNINGS = 10
_FETCHES_AFTER_DAMAGE = 2


def until_intact(fetch: Callable[[], T]) -> T:
    """Fetches up to three times: that cures damage in transit, and nothing cures stored damage."""
    for _ in range(_FETCHES_AFTER_DAMAGE):
        try:
            return fetch()
        except WrongDigest:
            logger().warning("a download does not match its digest. Fetching again.")
    return fetch()


class Retry:
    """`is_adjustable` says that the limit is LW_RETRY_FOR, so that the user can raise it."""

    def __init__(
        self, limit: float, cancelled: threading.Event | None = None, *, is_adjustable: bool = False
    ) -> None:
        self.limit, self.is_adjustable = limit, is_adjustable
        self._cancelled = cancelled or threading.Event()
        self._quiet_until = 0.0

    def __call__(self, operation: Callable[[], T], progress: Callable[[], int] = int) -> T:
        """Runs `operation` until it succeeds, or has raised Transient for `limit` seconds.

        `progress` returns how much is done, such as the bytes read so far. Whenever that has grown,
        the time starts anew, so a long download survives any number of cuts.
        """
        try:
            # Most calls end here, and are spared the cost of setting up tenacity.
            return operation()
        except Transient as error:
            return self._keep_trying(operation, progress, error)

    def _keep_trying(
        self, operation: Callable[[], T], progress: Callable[[], int], first: Transient
    ) -> T:
        deadline, reached = time.monotonic() + self.limit, 0

        def again(state: tenacity.AttemptManager) -> T:
            if state.retry_state.attempt_number == 1:
                raise first
            return operation()

        def is_over(_: tenacity.RetryCallState) -> bool:
            nonlocal deadline, reached
            if has_moved := progress() != reached:
                deadline, reached = time.monotonic() + self.limit, progress()
            return self._cancelled.is_set() or (not has_moved and time.monotonic() >= deadline)

        def pause(seconds: float) -> None:
            self._cancelled.wait(min(seconds, deadline - time.monotonic()))

        tries = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Transient),
            stop=is_over,
            wait=_BACKOFF,
            sleep=pause,
            before_sleep=self._warn,
            reraise=True,
        )
        try:
            for one_try in tries:
                with one_try:
                    result = again(one_try)
        except Transient as error:
            longer = ", or raise LW_RETRY_FOR" if self.is_adjustable else ""
            raise Unavailable(
                f"{error}. Gave up after {duration_text(self.limit)}.",
                f"Check that it is up and reachable{longer}.",
            ) from None
        return result

    def _warn(self, state: tenacity.RetryCallState) -> None:
        if state.outcome and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger().warning(f"{state.outcome.exception()}. Retrying.")
