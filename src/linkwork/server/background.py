"""What takes a walk over all targets, which in a large store no request can wait for."""

import copy
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Generic, TypeVar, cast

from linkwork.core.errors import Failure, as_failure
from linkwork.core.names import short_hash
from linkwork.ledger.ledger import Ledger
from linkwork.model.attempt import StepSettings
from linkwork.model.definition import Expectation
from linkwork.resolve.currency import Currency
from linkwork.resolve.keys import resolve_keys
from linkwork.resolve.surveys import GroupedBy, Groups, Survey
from linkwork.resolve.worked_out import Resolved

T = TypeVar("T")
_SECONDS_A_CALLER_WAITS = 0.3
_RENEWED_AT = 4  # times as old as it took to work out, which bounds the load
_SECONDS_OF_GRACE = 5
_MEMBERS_LOOKED_AT_AT_ONCE = 100


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T
    began: float
    seconds: float

    @property
    def age(self) -> float:
        return time.monotonic() - self.began


class Background(Generic[T]):
    """A value that is slow to work out only in a large store.

    While it is quick, each caller gets a fresh one. Once it is slow, callers share the last one,
    and a thread renews that when it gets old.
    """

    def __init__(self, work_out: Callable[[], T]) -> None:
        self._work_out = work_out
        self._last: Reading[T] | None = None
        self._failure: Failure | None = None
        self._worker: threading.Thread | None = None
        self._began = 0.0
        self._lock = threading.Lock()

    def read(self) -> Reading[T] | None:
        """None while there is no value that is recent enough."""
        with self._lock:
            last = self._last
            is_slow = last is not None and last.seconds > _SECONDS_A_CALLER_WAITS
            is_due = not (last and is_slow) or last.age > _RENEWED_AT * last.seconds
            if is_due and not (self._worker and self._worker.is_alive()):
                self._began = time.monotonic()
                self._worker = threading.Thread(target=self._renew, daemon=True)
                self._worker.start()
            worker, began = self._worker, self._began
        if worker and not is_slow:
            worker.join(max(began + _SECONDS_A_CALLER_WAITS - time.monotonic(), 0))
        if self._failure:
            raise copy.copy(self._failure)
        last = self._last
        if last and last.age < 2 * _RENEWED_AT * last.seconds + _SECONDS_OF_GRACE:
            return last
        return None

    def _renew(self) -> None:
        try:
            value = self._work_out()
        except Exception as error:
            self._failure = as_failure(error)
        else:
            self._last = Reading(value, self._began, time.monotonic() - self._began)
            self._failure = None


class StillSurveying(Exception):
    pass


class SharedSurveys:
    """Good for one state of the pipeline."""

    def __init__(self, ledger: Ledger, expectations: dict[str, Expectation]) -> None:
        self.ledger, self.expectations = ledger, expectations
        self._kept: dict[Hashable, Background[Any]] = {}

    def share(self, name: Hashable, work_out: Callable[[], T]) -> T:
        reading = self._kept.setdefault(name, Background(work_out)).read()
        if reading is None:
            raise StillSurveying
        return cast(T, reading.value)


class NonBlockingCurrency(Currency):
    """Raises StillSurveying where the answer depends on members that are yet to be looked at."""

    def __init__(self, shared: SharedSurveys) -> None:
        super().__init__(shared.ledger, shared.expectations, is_scan=True)
        self._shared = shared

    def _groups(self, by: GroupedBy) -> Groups:
        return self._shared.share(by, partial(Groups, by, self._shared.ledger))

    def _taken(self, survey: Survey, candidates: Sequence[str] | None) -> Survey:
        if candidates is not None and len(candidates) <= _MEMBERS_LOOKED_AT_AT_ONCE:
            return super()._taken(survey, candidates)
        shared, selection, sources = self._shared, survey.selection, survey.own_sources
        return shared.share(
            selection,
            lambda: Currency(shared.ledger, shared.expectations).survey(selection, sources),
        )

    def _resolve(self, step: StepSettings) -> Resolved | None:
        """The keys of a work that gathers take the manifests of all its members."""
        if not step.wiring.gathers:
            return super()._resolve(step)
        ledger, members = self._shared.ledger, step.run and step.run.members
        return self._shared.share(
            (step.target, step.work, short_hash(members)),
            lambda: resolve_keys(step, cache(ledger.read), ledger),
        )
