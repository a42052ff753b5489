"""S3, and servers that speak it, as a store. Address and credentials come from the usual AWS_* variables."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from urllib.parse import unquote, urlsplit

from ortbuild.stores.store import Stored, failed
from ortbuild.util.download import retry_pauses
from ortbuild.util.errors import InputError, MissingTool
from ortbuild.util.urls import content_type

try:
    import obstore
    from obstore.exceptions import AlreadyExistsError, BaseError, NotFoundError, PreconditionError
except ImportError:
    raise MissingTool(
        "missing-tool", "S3 needs the package obstore.", "Run `pip install 'ortbuild[s3]'`."
    ) from None

_SECRETS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID")
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class S3Store:
    def __init__(self, url: str, fail_fast: bool) -> None:
        parts = urlsplit(url)
        if parts.username or parts.query:
            message = "An s3 address takes no credentials and no query."
            raise InputError("bad-url", message, f"Set {_SECRETS[2]}, {_SECRETS[0]} and {_ENDPOINTS[1]}.")
        self.label = url.rstrip("/")
        # GitHub Actions passes a secret that is not set as empty text, which obstore would take at its word.
        for name in [name for name, value in os.environ.items() if name.startswith("AWS_") and not value]:
            del os.environ[name]
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "")
        with self._failing("open", "the bucket"):
            self._store = obstore.store.S3Store(
                parts.netloc,
                prefix=unquote(parts.path).strip("/") or None,
                client_options={
                    "allow_http": endpoint.lower().startswith("http:"),
                    "connect_timeout": timedelta(seconds=3 if fail_fast else 20),
                    "timeout": timedelta(seconds=30 if fail_fast else 3600),
                },
                retry_config={
                    "max_retries": 0 if fail_fast else len(retry_pauses()) - 1,
                    "retry_timeout": timedelta(minutes=5),
                    "backoff": {
                        "init_backoff": timedelta(seconds=0.5),
                        "max_backoff": timedelta(seconds=30),
                        "base": 3,
                    },
                },
            )

    def get(self, name: str, limit: int) -> Stored | None:
        with self._failing("read", name):
            try:
                reply = obstore.get(self._store, name)
            except (FileNotFoundError, NotFoundError):
                return None
            if reply.meta["size"] > limit:
                raise failed("read", name, self.label, f"it is over the limit of {limit:,} bytes")
            tag = reply.meta["e_tag"] or ""
            return Stored(reply.bytes().to_bytes(), tag)

    def has(self, name: str) -> bool:
        with self._failing("read", name):
            try:
                obstore.head(self._store, name)
            except (FileNotFoundError, NotFoundError):
                return False
        return True

    def put(self, name: str, data: bytes, *, over: str | None, changes: bool = False) -> bool:
        caching = "no-cache" if changes else "max-age=31536000, immutable"
        with self._failing("write", name):
            try:
                obstore.put(
                    self._store,
                    name,
                    data,
                    mode="create" if over is None else {"e_tag": over},
                    attributes={"Content-Type": content_type(name), "Cache-Control": caching},
                )
            except (AlreadyExistsError, PreconditionError):
                return False
        return True

    def list(self, folder: str) -> dict[str, datetime]:
        with self._failing("list", folder):
            return {
                each["path"]: each["last_modified"] for each in obstore.list(self._store, folder).collect()
            }

    def delete(self, name: str) -> None:
        with self._failing("delete", name):
            obstore.delete(self._store, name)

    @contextmanager
    def _failing(self, doing: str, name: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            # A server's reply can quote the request, with its key and signature. Only its code is kept.
            text = str(error).partition("Debug source")[0]
            code = re.search(r"<Code>(\w+)</Code>", text)
            reason = " ".join(re.sub(r"(?s)<.*", code[1] if code else "", text).split())
            for variable in _SECRETS:
                reason = reason.replace(os.environ.get(variable) or variable, variable)
            raise failed(doing, name, self.label, reason) from None
