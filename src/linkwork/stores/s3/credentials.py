"""The credentials that sign S3 requests: fixed keys, or an IAM role's, renewed in time.

minio's provider finds the role and speaks to STS, the container's endpoint or the instance's. This
module decides when to renew, which proxy to use, and whether a failure is worth another try.

botocore's chain would need the same around it, and more. It puts AWS_ACCESS_KEY_ID and ~/.aws
before the role, asks the instance through HTTP_PROXY, raises one error for a container's 403 and
its 503, quotes the reply in that error, and adds 0.2 s and 15 MiB to each process.
"""

import math
import os
import re
import threading
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import urllib3
from minio.credentials.credentials import Credentials
from minio.credentials.providers import IamAwsProvider

from linkwork.core.errors import BadConfig, Transient
from linkwork.core.log import logger
from linkwork.core.settings.proxy import Proxies
from linkwork.core.settings.stores import S3Keys
from linkwork.stores.s3.network import (
    is_proxy_login_refused,
    pool_manager,
    proxy_hint,
    proxy_login_error,
    root_cause,
)

_CONTAINER_SOURCES = (
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
)
_MOST_RENEWALS_IN_A_MINUTE = 3
_MINUTE = 60
_SECONDS_BETWEEN_REFRESHES = 60  # after one that failed
# Ceph writes nanoseconds, and minio reads no more than microseconds.
_BEYOND_MICROSECONDS = re.compile(rb"(Expiration\W+[0-9T:-]+\.[0-9]{6})[0-9]+")


class CredentialSource:
    def __init__(self, keys: S3Keys | None, proxies: Proxies, timeout: float) -> None:
        self._is_fixed = keys is not None
        self._proxies, self._timeout = proxies, timeout
        self._lock = threading.Lock()
        self._credentials = (
            Credentials(keys.access_key, keys.secret_key, keys.session_token) if keys else None
        )
        self._renew_at = math.inf
        self._refusals: list[float] = []

    def current(self) -> Credentials:
        with self._lock:
            if self._credentials is None or time.monotonic() >= self._renew_at:
                self._credentials = self._refreshed(self._credentials)
            return self._credentials

    def _refreshed(self, old: Credentials | None) -> Credentials:
        try:
            new = _fetch_role(self._proxies, self._timeout)
        except (Transient, BadConfig) as error:
            if old is None or (left := _seconds_left(old)) <= 0:
                raise
            logger().warning(f"the credentials were not renewed, but are still valid: {error}")
            self._renew_at = time.monotonic() + min(left / 2, _SECONDS_BETWEEN_REFRESHES)
            return old
        self._renew_at = time.monotonic() + _seconds_left(new) / 2
        return new

    def renew(self) -> bool:
        """Drops credentials that the store refused. False if new ones would not help."""
        with self._lock:
            if self._credentials is None:
                return True
            now = time.monotonic()
            self._refusals = [at for at in self._refusals if now - at < _MINUTE]
            if self._is_fixed or len(self._refusals) >= _MOST_RENEWALS_IN_A_MINUTE:
                return False
            self._refusals.append(now)
            self._credentials = None
            return True


def _seconds_left(credentials: Credentials) -> float:
    if credentials.expiration is None:
        return math.inf
    return (credentials.expiration.replace(tzinfo=UTC) - datetime.now(UTC)).total_seconds()


def _fetch_role(proxies: Proxies, timeout: float) -> Credentials:
    is_web_identity = bool(os.environ.get("AWS_WEB_IDENTITY_TOKEN_FILE"))
    endpoint = os.environ.get("AWS_ENDPOINT_URL_STS") if is_web_identity else None
    is_instance_role = not is_web_identity and not any(map(os.environ.get, _CONTAINER_SOURCES))
    is_instance_disabled = os.environ.get("AWS_EC2_METADATA_DISABLED", "").strip().lower() == "true"
    if is_instance_role and is_instance_disabled:
        raise BadConfig(
            "LW_S3_AUTH=iam found no role: there is no web identity or container credential, and "
            "AWS_EC2_METADATA_DISABLED is true.",
            "Give the pod a role.",
        )
    # Only STS lies beyond a proxy. The other endpoints answer for whichever machine asks.
    client = _CredentialsClient(proxies if is_web_identity else None, timeout)
    try:
        return IamAwsProvider(custom_endpoint=endpoint, http_client=client).retrieve()
    except (ValueError, KeyError, OSError, ParseError):
        raise BadConfig(
            "LW_S3_AUTH=iam got no credentials: the token file cannot be read, or the reply was "
            "not understood.",
            "Check the AWS_ variables that give the role.",
        ) from None


class _CredentialsClient(urllib3.PoolManager):
    """The HTTP client for minio's provider, which raises our own errors.

    minio's errors would quote the URL, and with it the identity token.
    """

    def __init__(self, proxies: Proxies | None, timeout: float) -> None:
        super().__init__()
        self._proxies, self._timeout = proxies, timeout

    def urlopen(  # type: ignore[override]
        self, method: str, url: str, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        name, proxies = f"the credentials endpoint {urlsplit(url).hostname}", self._proxies
        proxy = proxies.leading_to(url) if proxies else None
        try:
            with pool_manager(proxy, timeout=self._timeout) as pools:
                response = pools.urlopen(method, url, redirect=False, **options)
        except urllib3.exceptions.HTTPError as error:
            if is_proxy_login_refused(root_cause(error)):
                raise proxy_login_error(name) from None
            hint = proxy_hint(url, proxies) if proxies else ""
            raise Transient(f"{name} is unavailable: {type(error).__name__}{hint}") from None
        if response.status >= 300:
            raise _refusal(name, response.status, response.data)
        return urllib3.HTTPResponse(_BEYOND_MICROSECONDS.sub(rb"\1", response.data), status=200)


def _refusal(name: str, status: int, content: bytes) -> Exception:
    if b"InvalidIdentityToken" in content:  # also when STS could not fetch the issuer's keys
        return Transient(
            f"{name} answered {status} InvalidIdentityToken "
            "(if that lasts, check the account's OIDC provider and the token's audience)"
        )
    is_transient = any(code in content for code in (b"Throttling", b"IDPCommunication"))
    if status >= 500 or status == 429 or is_transient:
        return Transient(f"{name} answered {status}")
    if status == 407:
        return proxy_login_error(name)
    return BadConfig(
        f"{name} refused the identity ({status}).",
        "Check AWS_ROLE_ARN and the role's trust policy.",
    )
