"""The routes that the page reads. They give up early, since the page asks again."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import anyio
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from linkwork.core.errors import Unavailable
from linkwork.core.names import parse_target
from linkwork.core.settings.reader import integer, one_of
from linkwork.ledger.ledger import Ledger
from linkwork.model.record import Fields
from linkwork.server.access import may_write
from linkwork.server.driver import Driver
from linkwork.server.live_states import States
from linkwork.server.routes.downloads import INERT
from linkwork.server.routes.graph import graph_of
from linkwork.server.routes.grid import Grid
from linkwork.server.routes.http import Json, flag, paging, query, segment, target_in
from linkwork.server.routes.log_tails import Logs
from linkwork.server.routes.table import Table
from linkwork.server.routes.work import details_of
from linkwork.status.states import GROUPS
from linkwork.stores.connect import Stores
from linkwork.stores.retry import Retry

T = TypeVar("T")
_SECONDS_FOR_AN_ANSWER = 5
_SECONDS_OF_RETRIES = 1
_SHARD = integer(0, 10**9)
_NOT_KEPT = {"Cache-Control": "no-store"}


class Views:
    def __init__(self, stores: Stores, driver: Driver) -> None:
        impatient = replace(stores, retry=Retry(_SECONDS_OF_RETRIES))
        self._driver, self._ledger = driver, Ledger(stores)
        self._states, self._logs = States(impatient, driver), Logs(impatient)
        self._grid = Grid(self._states)

    async def grid(self, request: Request) -> Response:
        search, (after, limit) = query(request, "search", _parse_search, ""), paging(request)
        state = query(request, "state", one_of(*GROUPS), None)
        return await self._view(request, lambda: self._grid.page(search, state, after, limit))

    async def counts(self, _request: Request) -> Response:
        return Json({"counts": await _in_time(self._grid.counts)}, 200, _NOT_KEPT)

    async def graph(self, request: Request) -> Response:
        target = target_in(request)
        return await self._view(request, lambda: graph_of(target, self._states.view()))

    async def work(self, request: Request) -> Response:
        asked = target_in(request), segment(request, "work"), query(request, "shard", _SHARD, 0)
        return Json(await _in_time(lambda: details_of(*asked, self._states.view())), 200, _NOT_KEPT)

    async def log(self, request: Request) -> Response:
        asked = target_in(request), segment(request, "work"), query(request, "shard", _SHARD, None)
        id, is_whole = request.query_params.get("attempt"), _format(request, "text") == "text"
        attempt = await _in_time(lambda: self._logs.attempt(*asked, id))
        if is_whole:
            whole = await anyio.to_thread.run_sync(self._logs.whole, attempt)
            return Response(whole, 200, INERT, "text/plain")
        return Json(await _in_time(lambda: self._logs.end(attempt)), 200, _NOT_KEPT)

    def table(self, request: Request) -> Response:
        work, form = request.path_params["work"], _format(request, "csv")
        limit, is_descending = paging(request)[1], flag(request, "descending")
        table = Table(work, query(request, "match", _parse_search, "*"), self._ledger)
        if form == "csv":
            headers = INERT | {"Content-Disposition": "attachment"}
            lines = table.csv(self._driver.source.loaded().expectations)
            return StreamingResponse(lines, 200, headers, "text/csv")
        sort = request.query_params.get("sort") or "target"
        first, view = (
            table.first_rows(limit, sort, is_descending=is_descending),
            self._states.view(),
        )
        targets = dict.fromkeys(row[0] for row in first["rows"])
        stale = [target for target in targets if view.is_stale(target, work)]
        return Json(first | {"stale": stale}, 200, _NOT_KEPT)

    async def _view(self, request: Request, read: Callable[[], Fields]) -> Response:
        def with_problems() -> Fields:
            fields, problems = read(), self._driver.source.loaded().problems
            if lost := self._driver.lost_contact:
                problems = [f"The cluster cannot be watched: {lost}", *problems]
            return fields | {"problems": problems, "may_write": may_write(request)}

        return Json(await _in_time(with_problems), 200, _NOT_KEPT)


async def _in_time(read: Callable[[], T]) -> T:
    with anyio.move_on_after(_SECONDS_FOR_AN_ANSWER):
        return await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
    raise Unavailable(
        f"the store has not answered for {_SECONDS_FOR_AN_ANSWER} s.", "Try `lw doctor`."
    )


def _format(request: Request, other: str) -> str:
    return query(request, "format", one_of("json", other), "json")


def _parse_search(text: str) -> str:
    return parse_target(text) if text.strip() else ""
