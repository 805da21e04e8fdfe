"""Where a bucket's requests go, and how its region is found."""

import re
import threading
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import SplitResult, quote, urlsplit

import urllib3

from linkwork.core.settings.stores import REGION, S3Settings
from linkwork.stores.s3.network import pool_manager, tls_context

DEFAULT_REGION = "us-east-1"
_MOST_CONNECTIONS = 256


class Route(NamedTuple):
    """Replaced whole, so that no thread signs for one region and sends to another."""

    region: str
    address: str
    base: SplitResult
    pool: urllib3.HTTPConnectionPool
    is_forwarded: bool  # by a proxy, outside a tunnel

    def url(self, key: str, query: Mapping[str, str]) -> SplitResult:
        path = f"{self.base.path}/{quote(key)}" if key else self.base.path or "/"
        pairs = "&".join(f"{name}={quote(value, safe='')}" for name, value in query.items())
        return SplitResult(self.base.scheme, self.base.netloc, path, pairs, "")

    def target(self, url: SplitResult) -> str:
        """The URL for the request line: in full for a proxy, otherwise its path and query."""
        if self.is_forwarded:
            return url.geturl()
        return f"{url.path}?{url.query}" if url.query else url.path


class Router:
    """Finds the bucket's region, unless LW_S3_REGION gives it.

    AWS_REGION says where the pod runs, and the bucket may be elsewhere. So it is the first guess
    and us-east-1 the second, until a request succeeds or a refusal names the region.
    """

    def __init__(self, settings: S3Settings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self.route = self._route_to(settings.region or settings.likely_region or DEFAULT_REGION)
        is_guess = not settings.region and self.route.region != DEFAULT_REGION
        self._other_region = DEFAULT_REGION if is_guess else None
        self._has_tried_other = False
        self._lock = threading.Lock()

    def confirm(self, route: Route) -> None:
        """A request by this route has succeeded, so the guessing ends."""
        if self._other_region:
            with self._lock:
                self.route, self._other_region = route, None

    def move_to(self, region: str) -> bool:
        """Uses the region that the store has named. False if the settings fix another."""
        is_fixed = self._settings.region and not self._settings.is_linked
        if is_fixed or not re.fullmatch(REGION, region):
            return False
        with self._lock:
            self.route, self._other_region = self._route_to(region), None
        return True

    def try_other_region(self, route: Route) -> bool:
        """After a refusal that names no region, tries the other guess. False if none is left."""
        with self._lock:
            if self._other_region and not self._has_tried_other:
                self._has_tried_other = True
                self._swap(route)
            return route.region != self.route.region

    def note_unreachable(self, route: Route) -> None:
        """Switches to the other guess, each time, since either may be unreachable.

        A private cluster reaches only its own region, and a mistyped region has no host.
        """
        if not self._settings.endpoint:
            with self._lock:
                self._swap(route)

    def _swap(self, route: Route) -> None:
        if self._other_region and route is self.route:
            self.route, self._other_region = self._route_to(self._other_region), route.region

    def _route_to(self, region: str) -> Route:
        settings = self._settings
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        address = settings.endpoint or f"https://s3.{region}.{domain}"
        url = urlsplit(address)
        if settings.path_style:
            base = url._replace(path=f"/{settings.bucket}")
        else:
            base = url._replace(netloc=f"{settings.bucket}.{url.netloc}")
        proxy, is_tls = settings.proxies.leading_to(base.geturl()), url.scheme == "https"
        pools = pool_manager(
            proxy,
            maxsize=_MOST_CONNECTIONS,
            timeout=self._timeout,
            **({"ssl_context": tls_context()} if is_tls else {}),
        )
        pool = pools.connection_from_url(base.geturl())
        return Route(region, address, base, pool, proxy is not None and not is_tls)
