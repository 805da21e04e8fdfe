"""A job is the tiling of one visit. It is noted in the store, so that every replica can see it."""

import time
from dataclasses import asdict, dataclass, field
from typing import Literal

import linkwork

_FIELD = "quicklook_job"
SECONDS_AN_END_IS_SHOWN = 30
SECONDS_BETWEEN_BEATS = 15
_SILENCE_MEANING_LOST = 4 * SECONDS_BETWEEN_BEATS

Stage = Literal["queued", "linking", "generate", "merge", "ready", "failed"]


@dataclass(frozen=True)
class Job:
    stage: Stage
    waiting_for: str | None = None
    errors: list[str] = field(default_factory=list)
    files: str | None = None  # those on which it has failed
    at: float = field(default_factory=time.time)

    @property
    def has_ended(self) -> bool:
        return self.stage in ("ready", "failed")

    @property
    def is_active(self) -> bool:
        """Not if its replica has fallen silent."""
        return not self.has_ended and time.time() < self.at + _SILENCE_MEANING_LOST

    @property
    def is_news(self) -> bool:
        return self.is_active or time.time() < self.at + SECONDS_AN_END_IS_SHOWN


class JobBoard:
    def __init__(self, store: linkwork.Store) -> None:
        self._store = store

    def note(self, visit: str, job: Job) -> None:
        self._store.set_field(visit, _FIELD, asdict(job))

    def forget(self, visit: str) -> None:
        self._store.set_field(visit, _FIELD, None)

    def of(self, visit: str) -> Job | None:
        noted = self._store.field(visit, _FIELD)
        return Job(**noted) if noted else None

    def news(self) -> dict[str, Job]:
        jobs = ((visit, Job(**noted)) for visit, noted in self._store.fields(_FIELD).items())
        return {visit: job for visit, job in jobs if job.is_news}
