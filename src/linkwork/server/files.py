"""The routes of a work's files."""

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from linkwork.api.reading import holders_of
from linkwork.artifacts.catalog import Contents, Unmatched, find_file
from linkwork.artifacts.fetch import Fetcher
from linkwork.core.errors import NotFound
from linkwork.core.text import quoted
from linkwork.results.ledger import Ledger
from linkwork.server.arguments import paging, segment, target_in
from linkwork.server.downloads import download
from linkwork.server.listings import all_files, folder_of
from linkwork.server.manifests import Manifests
from linkwork.server.replies import Json
from linkwork.stores.connect import Stores


class Files:
    def __init__(self, stores: Stores) -> None:
        self._stores, self._ledger, self._manifests = stores, Ledger(stores), Manifests(stores)

    async def listing(self, request: Request) -> Response:
        (after, limit), folder = paging(request), request.query_params.get("folder")
        work = await self._contents(request)
        if folder is None:
            return Json(await run_in_threadpool(all_files, work, after, limit))
        return Json(await run_in_threadpool(folder_of, work, folder, after, limit))

    async def file(self, request: Request) -> Response:
        path = segment(request, "path")
        try:
            contents, entry = find_file(await self._contents(request, path), path)
        except Unmatched:
            work = segment(request, "work")
            raise NotFound(f"work {quoted(work)} has no file {quoted(path)}.") from None
        fetcher, is_head = Fetcher(contents, self._stores), request.method == "HEAD"
        return await run_in_threadpool(download, entry, fetcher, request.headers, is_head=is_head)

    async def _contents(self, request: Request, path: str | None = None) -> list[Contents]:
        """Of all shards, or of the one that the path leads into."""
        target, name = target_in(request), segment(request, "work")
        work = await run_in_threadpool(
            lambda: self._ledger.read_existing(target).complete_work(name)
        )
        results = work.results if path is None else holders_of(path, work.results)
        return await self._manifests.of(results)
