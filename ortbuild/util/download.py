"""Downloads with retries, and a pinned file from the first mirror that has its bytes."""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
import urllib3

from ortbuild import __version__
from ortbuild.util.errors import DownloadError, InputError
from ortbuild.util.files import hash_file
from ortbuild.util.urls import is_remote, redact

MAX_BYTES = 4 * 10**9
_TIMEOUTS = (20, 60)
_CHUNK = 1 << 16
_TRY_AGAIN = "Check the address, and the network and proxy settings. Then run the same command again."
_Result = TypeVar("_Result")

Transfer = Callable[[str, Path], None]
"""Completes a partial file from a URL, or raises TransferFailed."""


@dataclass
class TransferFailed(Exception):
    reason: str
    transient: bool = False
    absent: bool = False


class NotOnAnyMirror(DownloadError):
    """The mirrors answered, and do not have the file."""


def retry_pauses() -> list[float]:
    """The seconds to wait before each attempt."""
    retries = os.environ.get("ORTBUILD_RETRIES", "").strip() or "3"
    if not re.fullmatch(r"[0-9]{1,2}", retries):
        raise InputError("usage", f"ORTBUILD_RETRIES is {retries!r}.", "Set it to a number from 0 to 99.")
    return [0, *(min(0.5 * 3**attempt, 30) for attempt in range(int(retries)))]


def digest_of(path: Path, like: str) -> str:
    algorithm = like.partition(":")[0].lower()
    return f"{algorithm}:{hash_file(path, algorithm)}"


def download(
    name: str, urls: Sequence[str], digest: str, partial: Path, transfer: Transfer, add_mirror: str | None
) -> None:
    """Leave the pinned bytes at `partial`, going on from what an earlier run left there.

    `add_mirror` says how the user can name another place, for a source of a build.
    """
    if partial.exists() and digest_of(partial, digest) == digest:
        return
    reasons, mismatch, absent = [], False, bool(urls)
    for url in urls:
        try:
            resumed = partial.exists()
            resumed |= _persist(transfer, url, partial) > 1
            found = digest_of(partial, digest)
            if found != digest and resumed:
                # The first part may have come from another mirror, or from before the file changed.
                partial.unlink()
                _persist(transfer, url, partial)
                found = digest_of(partial, digest)
        except TransferFailed as failure:
            reasons.append(f"\n  {redact(url)}: {redact(failure.reason)}")
            absent &= failure.absent
            continue
        if found == digest:
            return
        partial.unlink()
        reasons.append(f"\n  {redact(url)}: got {found}")
        mismatch = True
    if mismatch:
        raise DownloadError(
            "hash-mismatch",
            f"The download of {name} is not the pinned {digest}:{''.join(reasons)}",
            f"To get the pinned bytes, {add_mirror}. If the server has made the file again, check what it "
            "holds before you pin the new hash in your recipe."
            if add_mirror
            else "Run the same command again. If that fails alike, tell the file's publisher.",
        )
    raise (NotOnAnyMirror if absent else DownloadError)(
        "download-failed",
        f"Cannot download {name}:{''.join(reasons) or ' no URL is known for it.'}",
        f"Check the network and proxy settings and run the same command again, or {add_mirror}. "
        "With no network, use a file from `ortbuild fetch --bundle`."
        if add_mirror
        else _TRY_AGAIN,
    )


def _persist(transfer: Transfer, url: str, partial: Path) -> int:
    """Transfer with retries, and count the attempts. One that gets further than any before is free."""
    pauses, attempts, furthest = retry_pauses()[1:], 0, size_of(partial)
    while True:
        attempts += 1
        try:
            transfer(url, partial)
            return attempts
        except TransferFailed as failure:
            advanced = size_of(partial) > furthest
            furthest = max(furthest, size_of(partial))
            if not (failure.transient and pauses):
                raise
            if not advanced:
                time.sleep(pauses.pop(0))


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def retrying(attempt: Callable[[], _Result]) -> _Result:
    for pause in retry_pauses()[1:]:
        try:
            return attempt()
        except TransferFailed as failure:
            if not failure.transient:
                raise
            time.sleep(pause)
    return attempt()


def download_bytes(name: str, url: str, limit: int) -> bytes:
    """A file that changes, and so is neither resumed nor taken from a cache."""

    def attempt() -> bytes:
        with request("GET", url, {"Cache-Control": "no-cache", "Accept-Encoding": "gzip"}) as response:
            return body_of(response, limit)

    try:
        return retrying(attempt)
    except TransferFailed as failure:
        message = f"Cannot download {name} {redact(url)}: {redact(failure.reason)}."
        raise DownloadError("download-failed", message, _TRY_AGAIN) from None


def remote_size(url: str) -> int | None:
    """None if the file is there, but the server does not say."""

    def attempt() -> int | None:
        # Not every server answers HEAD. The body of this is left unread.
        with request("GET", url) as response:
            require_ok(response)
            length = response.headers.get("Content-Length", "")
            return int(length) if length.isdecimal() else None

    try:
        return retrying(attempt)
    except TransferFailed as failure:
        raise DownloadError("download-failed", redact(failure.reason), _TRY_AGAIN) from None


@contextmanager
def request(
    method: str, url: str, headers: dict[str, str] | None = None, **options: Any
) -> Iterator[requests.Response]:
    """Any failure of the network, up to the end of the block, is a TransferFailed."""
    # requests itself reads only REQUESTS_CA_BUNDLE and CURL_CA_BUNDLE.
    named = (os.environ.get(name) for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"))
    options = {"stream": True, "timeout": _TIMEOUTS, "verify": next(filter(None, named), True), **options}
    usual = {"User-Agent": f"ortbuild/{__version__}", "Accept-Encoding": "identity"}
    try:
        with requests.request(method, url, headers=usual | (headers or {}), **options) as response:
            yield response
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        lasting = isinstance(error, requests.exceptions.SSLError | requests.TooManyRedirects | ValueError)
        raise TransferFailed(_root_cause(error), transient=not lasting) from None
    except OSError as error:
        if error.errno is not None:
            raise
        raise TransferFailed(str(error)) from None  # How requests reports a CA bundle that is not there.


def require_ok(response: requests.Response) -> None:
    if not 200 <= response.status_code < 300:
        raise http_failure(response.status_code, f"HTTP {response.status_code} {response.reason}")


def body_of(response: requests.Response, limit: int) -> bytes:
    require_ok(response)
    data = bytearray()
    for chunk in response.iter_content(_CHUNK):
        data += chunk
        if len(data) > limit:
            raise _too_large(limit)
    return bytes(data)


def web_transfer(
    url: str, partial: Path, limit: int | None = None, on_size: Callable[[int], None] = lambda _: None
) -> None:
    limit = MAX_BYTES if limit is None else limit
    if not is_remote(url):
        path = Path(url2pathname(urlsplit(url).path) if url.lower().startswith("file:") else url)
        if not path.is_file():
            raise TransferFailed("no such file", absent=True)
        if size_of(path) > limit:
            raise _too_large(limit)
        shutil.copyfile(path, partial)
        return
    have = size_of(partial)
    with request("GET", url, {"Range": f"bytes={have}-"} if have else {}) as response:
        status = response.status_code
        resumes = status == 206 and response.headers.get("Content-Range", "").startswith(f"bytes {have}-")
        if have and status in (206, 416) and not resumes:
            partial.unlink()
            web_transfer(url, partial, limit, on_size)
            return
        if status != 200 and not resumes:
            raise http_failure(status, f"HTTP {status} {response.reason}")
        with partial.open("ab" if resumes else "wb") as output:
            # The pin is of the bytes as stored, even where a server labels a .tar.gz as gzip-encoded.
            for chunk in response.raw.stream(_CHUNK, decode_content=False):
                output.write(chunk)
                if output.tell() > limit:
                    output.truncate(0)
                    raise _too_large(limit)
                on_size(output.tell())


def _too_large(limit: int) -> TransferFailed:
    return TransferFailed(f"it is over the limit of {limit:,} bytes")


def http_failure(status: int, reason: str) -> TransferFailed:
    return TransferFailed(
        reason, transient=status >= 500 or status in (408, 429), absent=status in (404, 410)
    )


def _root_cause(error: BaseException) -> str:
    through_proxy = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return (getattr(error, "strerror", None) or str(error)) + through_proxy
