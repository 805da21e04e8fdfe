"""Connections to S3 and STS: TLS, proxies, and the errors for connections that fail."""

import os
import re
import ssl
from typing import Any

import certifi
import urllib3

from linkwork.core.errors import BadConfig, Transient
from linkwork.core.settings.proxy import Proxies, Proxy


def pool_manager(proxy: Proxy | None, **options: Any) -> urllib3.PoolManager:
    if proxy is None:
        return urllib3.PoolManager(retries=False, **options)
    return urllib3.ProxyManager(
        proxy.address,
        proxy_headers=urllib3.make_headers(proxy_basic_auth=_as_latin_1(proxy.login)),
        proxy_ssl_context=tls_context() if proxy.address.startswith("https:") else None,
        retries=False,
        **options,
    )


def _as_latin_1(text: str | None) -> str | None:
    """urllib3 encodes a login as Latin-1, where proxies expect UTF-8."""
    return text and os.fsencode(text).decode("latin-1")


def tls_context() -> ssl.SSLContext:
    # One context for all connections: loading the authorities costs more than a handshake.
    # Not the default context, which from Python 3.13 refuses a CA that `openssl req -x509` made.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_verify_locations(os.environ.get("SSL_CERT_FILE") or certifi.where())
    except OSError as error:
        raise BadConfig(f"SSL_CERT_FILE is not a file of certificates: {error.strerror}.") from None
    return context


def connection_failure(error: BaseException, name: str, url: str, proxies: Proxies) -> Exception:
    cause = root_cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BadConfig(
            f"the certificate of {name} is not trusted ({cause.verify_message}).",
            "Name its CA in SSL_CERT_FILE.",
        )
    if isinstance(cause, ssl.SSLError) and cause.reason in (
        "WRONG_VERSION_NUMBER",
        "RECORD_LAYER_FAILURE",
    ):
        if isinstance(error, urllib3.exceptions.ProxyError):
            return BadConfig(
                "the proxy of LW_S3_PROXY does not speak TLS.", "Start it with http://."
            )
        return BadConfig(f"{name} does not speak TLS.", "Start LW_S3_ENDPOINT with http://.")
    if is_proxy_login_refused(cause):
        return proxy_login_error(name)
    reason = getattr(cause, "strerror", "") or cause
    return Transient(f"{name} is unavailable: {reason}{proxy_hint(url, proxies)}")


def root_cause(error: BaseException) -> BaseException:
    while inner := error.__cause__ or next(
        (arg for arg in error.args if isinstance(arg, BaseException)), None
    ):
        error = inner
    return error


def is_proxy_login_refused(cause: BaseException) -> bool:
    return bool(re.match(r"Tunnel connection failed: 407\b", str(cause)))


def proxy_login_error(name: str) -> BadConfig:
    return BadConfig(
        f"the proxy before {name} answered 407.",
        "Check the user and password in the URL that LW_S3_PROXY gives it.",
    )


def proxy_hint(url: str, proxies: Proxies) -> str:
    """For the end of a message about a host that cannot be reached."""
    if proxy := proxies.leading_to(url):
        return f" (through the proxy {proxy.address}, by LW_S3_PROXY)"
    if proxies.unused:
        return f" ({proxies.unused} is used only with LW_S3_PROXY=env)"
    return " (no proxy was used: see LW_S3_PROXY)"
