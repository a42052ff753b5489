"""What every store does."""

from __future__ import annotations

from datetime import datetime
from typing import NamedTuple, Protocol, runtime_checkable

from ortbuild.util.errors import DownloadError
from ortbuild.util.urls import redact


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


def failed(doing: str, name: str, store: str, reason: str) -> DownloadError:
    return DownloadError(
        "store-failed",
        f"Cannot {doing} {name} at {store}: {redact(reason).rstrip('.')}.",
        "Check the address and the credentials, then run the same command again.",
    )
