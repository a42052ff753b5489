"""What every store does, and how a location names one."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ortbuild.util.errors import DownloadError, InputError
from ortbuild.util.urls import is_web, redact


class Stored(NamedTuple):
    data: bytes
    tag: str
    """Tells this content from the next."""


class Store(Protocol):
    """Names are relative paths with `/`. A failure is a `DownloadError` that holds no credentials."""

    label: str

    def get(self, name: str, limit: int) -> Stored | None: ...

    def has(self, name: str) -> bool: ...

    def put(self, name: str, data: bytes, *, over: str | None, changes: bool = False) -> bool:
        """Write only if the file has the tag `over`, or with None is absent. If it `changes`, bar caches."""


@runtime_checkable
class Listable(Protocol):
    def list(self, folder: str) -> dict[str, datetime]: ...
    def delete(self, name: str) -> None: ...


def open_store(location: str, *, patient: bool = True) -> Store:
    """One that is not `patient` gives up within seconds, and does not try again."""
    opener: Callable[[str, bool], Store]
    if is_web(location):
        from ortbuild.stores.web import WebStore

        opener = WebStore
    elif location.lower().startswith("s3://"):
        from ortbuild.stores.s3 import S3Store

        opener = S3Store
    else:
        from ortbuild.stores.folder import FolderStore

        if location.lower().startswith("file:"):
            return FolderStore(Path(url2pathname(urlsplit(location).path)))
        if location.strip() and not re.match(r"[A-Za-z][\w+.-]+://", location):
            return FolderStore(Path(location).expanduser())
        raise _unknown(location)
    try:
        if urlsplit(location).hostname:
            return opener(location, patient)
    except ValueError:
        pass
    raise _unknown(location)


def failed(doing: str, name: str, store: str, reason: str) -> DownloadError:
    return DownloadError(
        "store-failed",
        f"Cannot {doing} {name} at {store}: {redact(reason).rstrip('.')}.",
        "Check the address and the credentials, then run the same command again.",
    )


def _unknown(location: str) -> InputError:
    message = f"{redact(location)!r} is not a place that ortbuild can store files in."
    return InputError("bad-url", message, "Give a folder, s3://BUCKET/PREFIX, or an http or https address.")
