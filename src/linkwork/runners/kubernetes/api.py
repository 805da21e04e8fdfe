"""A small client for the Kubernetes API, within one namespace.

It sends plain JSON and not lightkube's models, so that a template keeps fields that those do not
know yet, and a deletion can name the Job's uid.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import httpx2
from lightkube.core.exceptions import ConfigError

from linkwork.core.errors import BadConfig, Transient
from linkwork.core.text import quoted
from linkwork.model.definition import Resource
from linkwork.pipeline.runner import NoCapacity
from linkwork.runners.kubernetes.connection import Connection
from linkwork.runners.kubernetes.kubeconfig import current_context
from linkwork.stores.retry import Retry

_BATCH = ("jobs", "cronjobs")
_PAGE_SIZE = 500
_WATCH_SECONDS = 240


class Forbidden(BadConfig):
    """The API server answered 403: the caller is signed in, but lacks the right."""


class Api:
    def __init__(self, namespace: str | None, retry: Retry) -> None:
        try:
            context = current_context()
            self._connection = Connection(context)
        except Exception as error:
            # A parser's complaint about a kubeconfig would quote its keys.
            cause = error if isinstance(error, ConfigError) else type(error).__name__
            raise BadConfig(f"found no usable cluster ({cause}).", "Check KUBECONFIG.") from None
        self.namespace = namespace or context.config.namespace or "default"
        if not re.fullmatch(r"[a-z0-9-]{1,63}", self.namespace):
            raise BadConfig(f"{quoted(self.namespace)} is not a namespace.", "Check --namespace.")
        self._retry, self.kind_cluster = retry, context.kind_cluster

    def list(self, kind: str, selector: str, fields: str = "") -> tuple[list[Resource], str]:
        """The resources, and the version from which to watch them."""
        items: list[Resource] = []
        query = {"labelSelector": selector, "fieldSelector": fields, "limit": _PAGE_SIZE}
        while True:
            page = self._send("GET", self._path(kind), params=query).json()
            items += page["items"]
            if not page["metadata"].get("continue"):
                return items, page["metadata"]["resourceVersion"]
            query["continue"] = page["metadata"]["continue"]

    def get(self, kind: str, name: str) -> Resource | None:
        reply = self._send("GET", f"{self._path(kind)}/{name}", (404,))
        return dict(reply.json()) if reply.is_success else None

    def config_map(self, name: str) -> Resource | None:
        is_a_name = re.fullmatch(r"[a-z0-9][a-z0-9.-]*", name)
        return self.get("configmaps", name) if is_a_name else None

    def is_namespace_missing(self) -> bool:
        """False if the namespace exists, and also if the caller may not read namespaces."""
        return (
            self._send("GET", f"api/v1/namespaces/{self.namespace}", (403, 404)).status_code == 404
        )

    def allows(self, verb: str, kind: str) -> bool:
        """Asks as `kubectl auth can-i create jobs` does. It changes nothing in the cluster."""
        asked = {"namespace": self.namespace, "verb": verb, "resource": kind}
        asked["group"] = "batch" if kind in _BATCH else ""
        path = "apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        reply = self._send("POST", path, json={"spec": {"resourceAttributes": asked}})
        return bool(reply.json()["status"]["allowed"])

    def watch_jobs(self, selector: str, version: str) -> Iterator[tuple[str, Resource]]:
        """Each change to a Job, such as ("DELETED", job), until the server ends the watch."""
        query = {"labelSelector": selector, "resourceVersion": version, "watch": "true"}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        path, timeout = self._path("jobs"), httpx2.Timeout(10, read=_WATCH_SECONDS + 30)
        with (
            self._translating_errors(),
            closing(
                self._connection.send("GET", path, stream=True, params=query, timeout=timeout)
            ) as reply,
        ):
            if reply.is_error:
                reply.read()
                raise self._error_for(reply)
            for event in map(json.loads, _lines(reply)):
                if event["type"] == "ERROR":
                    return
                yield event["type"], event["object"]

    def create(self, kind: str, resource: Resource) -> Resource | None:
        """The resource as it was created, or None if one of that name already exists."""

        def send() -> Resource | None:
            reply = self._send("POST", self._path(kind), accepting=(409,), json=resource)
            # Two writers under one quota also get 409, and then nothing of that name exists.
            if reply.is_error and "resourcequotas" in reply.text:
                raise Transient("Kubernetes could not count it against a quota")
            return None if reply.is_error else dict(reply.json())

        return self._retry(send)

    def patch(self, kind: str, name: str, patch: Resource) -> bool:
        """False if there is none of that name."""
        path = f"{self._path(kind)}/{name}"
        headers = {
            "Content-Type": "application/strategic-merge-patch+json",
            "Accept": "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        }
        return self._send("PATCH", path, (404,), json=patch, headers=headers).is_success

    def delete(self, kind: str, name: str, **preconditions: str) -> bool:
        """False if it is already gone, or no longer has the given `uid` or `resourceVersion`."""
        options = {"preconditions": preconditions, "propagationPolicy": "Background"}
        return self._send(
            "DELETE", f"{self._path(kind)}/{name}", (404, 409), json=options
        ).is_success

    def _path(self, kind: str) -> str:
        group = "apis/batch/v1" if kind in _BATCH else "api/v1"
        return f"{group}/namespaces/{self.namespace}/{kind}"

    def _send(
        self, method: str, path: str, accepting: tuple[int, ...] = (), **options: Any
    ) -> httpx2.Response:
        def send() -> httpx2.Response:
            with self._translating_errors():
                reply = self._connection.send(method, path, **options)
            if not reply.is_success and reply.status_code not in accepting:
                raise self._error_for(reply)
            return reply

        return self._retry(send)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPError as error:
            raise Transient(
                f"Kubernetes at {self._connection.host} is unavailable: {error}"
            ) from None
        except (ConfigError, OSError):
            raise BadConfig(
                "the cluster's credentials cannot be had.",
                "Check the token file or the exec plugin that KUBECONFIG names.",
            ) from None

    def _error_for(self, reply: httpx2.Response) -> Exception:
        try:
            cause = str(reply.json()["message"])
        except (ValueError, KeyError, TypeError):
            cause = reply.reason_phrase
        answer = f"Kubernetes answered {reply.status_code}: {cause}"
        if reply.status_code >= 500 or reply.status_code == 429:
            return Transient(answer)
        if reply.status_code == 403 and "exceeded quota" in cause:
            return NoCapacity(cause)
        kind = Forbidden if reply.status_code == 403 else BadConfig
        return kind(f"{answer}.", "Check the namespace, the template and the caller's Role.")


def _lines(reply: httpx2.Response) -> Iterator[bytes]:
    # `iter_lines` also splits at U+0085, which JSON may hold unescaped.
    rest = b""
    for chunk in reply.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from whole
