"""What Prometheus is told of the runs that this replica has seen."""

from collections import Counter as Tally
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from linkwork.pipeline.board import ObservedRun

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OUTCOMES = {"complete": "succeeded", "failed": "failed", "gone": "cancelled"}
_BUCKETS = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        labels = "work", "outcome"
        self._ended = Counter("linkwork_steps", "Steps that have ended.", labels, registry=registry)
        self._seconds = Histogram(
            "linkwork_step_duration_seconds",
            "How long steps ran.",
            labels,
            registry=registry,
            buckets=_BUCKETS,
        )
        self._active = Gauge(
            "linkwork_steps_active",
            "Steps that are queued or running.",
            ["work"],
            registry=registry,
        )

    def count(self, ended: ObservedRun, *, is_timed: bool) -> None:
        labels = ended.status.work, _OUTCOMES[ended.status.state]
        self._ended.labels(*labels).inc()
        if is_timed:
            self._seconds.labels(*labels).observe(ended.ended_at - ended.began_at)

    def text(self, works: Iterable[str], active: Iterable[str]) -> bytes:
        tally = Tally(active)
        self._active.clear()
        for work in {*works, *tally}:
            self._active.labels(work).set(tally[work])
            for outcome in _OUTCOMES.values():  # `increase` misses a series' first value
                self._ended.labels(work, outcome)
        return generate_latest(self._registry)
