"""A web server as a store: GET, and PUT with If-Match or If-None-Match."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

from ortbuild.stores.store import Stored, failed
from ortbuild.util.download import TransferFailed, body_of, request, require_ok, retrying
from ortbuild.util.urls import content_type, redact

TOKEN = "ORTBUILD_HTTP_TOKEN"
_Result = TypeVar("_Result")
_PRECONDITION_FAILED, _CONFLICT, _NOT_FOUND = 412, 409, 404
_FAIL_FAST_SECONDS = (3, 5)


class WebStore:
    def __init__(self, url: str, fail_fast: bool) -> None:
        self._url, self._fail_fast = urlsplit(url), fail_fast
        self.label = redact(self._url._replace(query="", fragment="").geturl())
        self._token = os.environ.get(TOKEN, "").strip()
        self._options: dict[str, Any] = {"timeout": _FAIL_FAST_SECONDS} if fail_fast else {}

    def get(self, name: str, limit: int) -> Stored | None:
        def attempt() -> Stored | None:
            with request(
                "GET", self._at(name), self._headers({"Cache-Control": "no-cache"}), **self._options
            ) as reply:
                if reply.status_code == _NOT_FOUND:
                    return None
                return Stored(body_of(reply, limit), reply.headers.get("ETag", ""))

        return self._try("read", name, attempt)

    def has(self, name: str) -> bool:
        def attempt() -> bool:
            with request("HEAD", self._at(name), self._headers({}), **self._options) as reply:
                if reply.status_code != _NOT_FOUND:
                    require_ok(reply)
                return reply.status_code != _NOT_FOUND

        return self._try("read", name, attempt)

    def put(self, name: str, data: bytes, *, over: str | None, changes: bool = False) -> bool:
        if over == "":
            raise failed(
                "replace", name, self.label, "the server gives no ETag, so another writer could be lost"
            )
        condition = {"If-Match": over} if over else {"If-None-Match": "*"}
        headers = self._headers(condition | {"Content-Type": content_type(name)})

        def attempt() -> bool:
            # A redirect could turn it into a GET, which would seem to succeed.
            with request(
                "PUT", self._at(name), headers, data=data, allow_redirects=False, **self._options
            ) as reply:
                if reply.status_code == _CONFLICT and "/" in name:
                    self._make_folders(name)
                    raise TransferFailed("HTTP 409 Conflict", transient=True)
                if reply.status_code != _PRECONDITION_FAILED:
                    require_ok(reply)
                return reply.status_code != _PRECONDITION_FAILED

        return self._try("write", name, attempt)

    def _make_folders(self, name: str) -> None:
        """WebDAV makes none by itself."""
        for end in (at for at, letter in enumerate(name) if letter == "/"):
            with request("MKCOL", self._at(name[: end + 1]), self._headers({}), **self._options):
                pass

    def _at(self, name: str) -> str:
        return self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(name)}").geturl()

    def _headers(self, own: dict[str, str]) -> dict[str, str]:
        return own | ({"Authorization": f"Bearer {self._token}"} if self._token else {})

    def _try(self, doing: str, name: str, attempt: Callable[[], _Result]) -> _Result:
        if not self._token.isprintable():
            raise failed(doing, name, self.label, f"{TOKEN} holds a line break")
        try:
            return attempt() if self._fail_fast else retrying(attempt)
        except TransferFailed as failure:
            raise failed(doing, name, self.label, failure.reason) from None
