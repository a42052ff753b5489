"""HTTP sessions that give up on a server that drips. A socket's timeout starts again with every byte."""

import http.client
import io
import time
from typing import TYPE_CHECKING, Any

import requests
from requests.adapters import HTTPAdapter

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MIN_BYTES_PER_SECOND = 250
GRACE_SECONDS = 60
"""How far a response may fall behind that rate."""


class TooSlow(Exception):
    """Not an OSError, which urllib3 would report as a broken connection."""


def paced(session: requests.Session) -> requests.Session:
    for scheme in ("http://", "https://"):
        session.mount(scheme, _PacedAdapter())
    return session


class _PacedReader(io.RawIOBase):
    def __init__(self, raw: io.RawIOBase) -> None:
        self._raw, self._behind = raw, 0.0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int | None:
        start = time.monotonic()
        size = self._raw.readinto(buffer)
        if size:
            self._behind = max(0, self._behind + time.monotonic() - start - size / MIN_BYTES_PER_SECOND)
            if self._behind > GRACE_SECONDS:
                raise TooSlow(f"the server is too slow, at under {MIN_BYTES_PER_SECOND} bytes a second")
        return size

    def close(self) -> None:
        self._raw.close()
        super().close()


class _PacedResponse(http.client.HTTPResponse):
    """Measuring below the parser covers the headers, and the framing of chunks, as well as the body."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.fp = io.BufferedReader(_PacedReader(self.fp.detach()))


class _PacedAdapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *arguments: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*arguments, **options)
        plain = type(pool).ConnectionCls
        pool.ConnectionCls = type(plain.__name__, (plain,), {"response_class": _PacedResponse})
        return pool
