"""A web server as a store: GET, and PUT with If-Match or If-None-Match."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import quote, unquote_to_bytes, urlsplit

from requests import PreparedRequest, Response
from requests.auth import HTTPBasicAuth

from ortbuild.stores.store import Stored, store_error
from ortbuild.util.download import TransferFailed, read_body, request, require_ok, retrying
from ortbuild.util.errors import InputError
from ortbuild.util.urls import content_type, is_confidential, is_loopback, redact

_Result = TypeVar("_Result")
_PRECONDITION_FAILED, _CONFLICT, _NOT_FOUND = 412, 409, 404
_FAIL_FAST_SECONDS = (3, 5)


class WebStore:
    def __init__(self, url: str, token_variable: str | None, fail_fast: bool) -> None:
        self._url, self._fail_fast = urlsplit(url), fail_fast
        self.label = redact(self._url._replace(query="", fragment="").geturl())
        self._options: dict[str, Any] = {"timeout": _FAIL_FAST_SECONDS} if fail_fast else {}
        self._options |= self._authorization(token_variable)

    def _authorization(self, variable: str | None) -> dict[str, Any]:
        """As `auth`, which ~/.netrc cannot replace. requests drops it on a redirect to another server."""
        url, token = self._url, os.environ.get(variable or "", "").strip()
        if url.password is not None:
            auth: Any = HTTPBasicAuth(unquote_to_bytes(url.username or ""), unquote_to_bytes(url.password))
        elif not token:
            return {}
        elif not (token.isascii() and token.isprintable()):
            raise store_error(
                "open", "the store", self.label, f"{variable} holds a line break or is not ASCII"
            )
        elif not is_confidential(url.geturl()):
            message = f"{self.label} is plain HTTP, so anyone on the way could read {variable}."
            raise InputError("bad-url", message, f"Use https, or unset {variable}.")
        else:
            auth = partial(_with_token, token)
        # A proxy would read what was meant to stay on this machine.
        return {"auth": auth} | ({"proxies": {"no_proxy": url.hostname}} if is_loopback(url.geturl()) else {})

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
        return request(method, url, headers, **self._options, **options)

    def _try(self, operation: str, name: str, attempt: Callable[[], _Result]) -> _Result:
        try:
            return attempt() if self._fail_fast else retrying(attempt)
        except TransferFailed as failure:
            raise store_error(operation, name, self.label, failure.reason) from None


def _with_token(token: str, prepared: PreparedRequest) -> PreparedRequest:
    prepared.headers["Authorization"] = f"Bearer {token}"
    return prepared
