"""Each run's stage and progress, from its runner and the journal."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from linkwork.core.errors import Failure
from linkwork.core.names import parse_target
from linkwork.model.record import Fields
from linkwork.pipeline.runner import RunStatus
from linkwork.server.driver import Driver
from linkwork.server.routes.http import query
from linkwork.status.overview import Overview
from linkwork.stores.connect import Stores
from linkwork.stores.ports import ACTIVE_STAGES

_SECONDS_AN_END_IS_SHOWN = 60
_SECONDS_BETWEEN_EVENTS = 0.4
_SECONDS_BETWEEN_KEEP_ALIVES = 15


class Events:
    def __init__(self, stores: Stores, driver: Driver) -> None:
        self._driver, self._overview = driver, Overview(stores)
        self._stages: list[Fields] = []
        self._stages_expire, self._stages_lock = 0.0, asyncio.Lock()

    async def stream(self, request: Request) -> Response:
        target = query(request, "target", parse_target, "")
        headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        return StreamingResponse(self._changes(target), 200, headers, "text/event-stream")

    async def _changes(self, target: str) -> AsyncIterator[str]:
        sent: dict[str, Fields] = {}
        quiet_until = 0.0
        while not self._driver.stopping.is_set():
            stages = {
                s["job"]: s for s in await self._current_stages() if target in ("", s["target"])
            }
            for job, stage in stages.items():
                if sent.get(job) != stage:
                    yield f"data: {json.dumps(stage)}\n\n"
            sent = stages
            if time.monotonic() >= quiet_until:
                quiet_until = time.monotonic() + _SECONDS_BETWEEN_KEEP_ALIVES
                yield ": still here\n\n"
            await asyncio.sleep(_SECONDS_BETWEEN_EVENTS)

    async def _current_stages(self) -> list[Fields]:
        """Read once for all listeners."""
        async with self._stages_lock:
            if time.monotonic() >= self._stages_expire:
                with suppress(Failure):  # the last view stands until the stores answer again
                    self._stages = await run_in_threadpool(run_stages, self._driver, self._overview)
                self._stages_expire = time.monotonic() + _SECONDS_BETWEEN_EVENTS
            return self._stages


def run_stages(driver: Driver, overview: Overview) -> list[Fields]:
    """One entry for each run that is active or has just ended."""
    runs = driver.recent_runs(_SECONDS_AN_END_IS_SHOWN)
    targets = list({run.target for run in runs if run.is_active})
    rows = overview.latest_attempts(targets) if targets else []
    return [
        {"target": run.target, "work": run.work, "job": run.job or run.id} | _stage(run, rows)
        for run in runs
    ]


def _stage(run: RunStatus, rows: Sequence[Fields]) -> Fields:
    if run.state == "complete":
        return {"stage": "ready"}
    if not run.is_active:
        return {"stage": "failed", "error": run.error}
    latest = {
        row["work"]: row
        for row in rows
        if row.get("run") == run.id or row["pod"].startswith(f"{run.job}-")
    }
    under_way = [row for row in latest.values() if row["stage"] in ACTIVE_STAGES]
    done = sum(row["stage"] == "succeeded" for row in latest.values())
    stage: str = "publishing" if done >= run.shards else run.state
    if under_way:  # the shard that is furthest behind
        stage = min((row["stage"] for row in under_way), key=ACTIVE_STAGES.index)
    return {
        "stage": "queued" if run.blocked_by else stage,
        **({"reason": run.blocked_by} if run.blocked_by else {}),
        "bytes_done": sum(row["bytes_done"] for row in under_way),
        "bytes_total": sum(row["bytes_total"] for row in under_way),
        "pods_done": done,
    }
