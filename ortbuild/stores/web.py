"""A web server as a store: GET, and PUT with If-Match or If-None-Match."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from requests import Response

from ortbuild.stores.store import Stored, store_error
from ortbuild.util.download import TransferFailed, read_body, request, require_ok, retrying
from ortbuild.util.urls import content_type, redact

TOKEN_VARIABLE = "ORTBUILD_HTTP_TOKEN"
_Result = TypeVar("_Result")
_PRECONDITION_FAILED, _CONFLICT, _NOT_FOUND = 412, 409, 404
_FAIL_FAST_SECONDS = (3, 5)


class WebStore:
    def __init__(self, url: str, fail_fast: bool) -> None:
        self._url, self._fail_fast = urlsplit(url), fail_fast
        self.label = redact(self._url._replace(query="", fragment="").geturl())
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._options: dict[str, Any] = {"timeout": _FAIL_FAST_SECONDS} if fail_fast else {}

    def get(self, name: str, limit: int) -> Stored | None:
        def attempt() -> Stored | None:
            with self._request("GET", name, {"Cache-Control": "no-cache"}) as reply:
                if reply.status_code == _NOT_FOUND:
                    return None
                return Stored(read_body(reply, limit), reply.headers.get("ETag", ""))

        return self._try("read", name, attempt)

    def has(self, name: str) -> bool:
        def attempt() -> bool:
            with self._request("HEAD", name, {}) as reply:
                if reply.status_code != _NOT_FOUND:
                    require_ok(reply)
                return reply.status_code != _NOT_FOUND

        return self._try("read", name, attempt)

    def put(self, name: str, data: bytes, *, etag: str | None, mutable: bool = False) -> bool:
        if etag == "":
            raise store_error(
                "replace", name, self.label, "the server sends no ETag, so a write could be lost"
            )
        condition = {"If-Match": etag} if etag else {"If-None-Match": "*"}
        headers = condition | {"Content-Type": content_type(name)}

        def attempt() -> bool:
            # A redirect could turn it into a GET, which would seem to succeed.
            with self._request("PUT", name, headers, data=data, allow_redirects=False) as reply:
                if reply.status_code == _CONFLICT and "/" in name:
                    self._make_folders(name)
                    raise TransferFailed("HTTP 409 Conflict", transient=True)
                if reply.status_code != _PRECONDITION_FAILED:
                    require_ok(reply)
                return reply.status_code != _PRECONDITION_FAILED

        return self._try("write", name, attempt)

    def _make_folders(self, name: str) -> None:
        """Create the parent folders, which WebDAV does not do on a PUT."""
        for end in (index for index, letter in enumerate(name) if letter == "/"):
            with self._request("MKCOL", name[: end + 1], {}):
                pass

    def _request(
        self, method: str, name: str, headers: dict[str, str], **options: Any
    ) -> AbstractContextManager[Response]:
        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}").geturl()
        authorization = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        return request(method, url, headers | authorization, **self._options, **options)

    def _try(self, operation: str, name: str, attempt: Callable[[], _Result]) -> _Result:
        if not self._token.isprintable():
            raise store_error(operation, name, self.label, f"{TOKEN_VARIABLE} holds a line break")
        try:
            return attempt() if self._fail_fast else retrying(attempt)
        except TransferFailed as failure:
            raise store_error(operation, name, self.label, failure.reason) from None
