"""Read a manifest from a file or a web server, and change one under its lock."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urljoin

from pydantic import ValidationError

from ortbuild.release.model import FORMAT, Manifest, Signed
from ortbuild.release.versions import parse_range
from ortbuild.util.errors import DownloadError, InputError
from ortbuild.util.files import decode_text, read_text, write_bytes
from ortbuild.util.locks import file_lock
from ortbuild.util.outputs import LOCK_FILE
from ortbuild.util.urls import file_url_path, is_web, redact

MANIFEST_LIMIT = 64_000_000
# White space and byte order marks, in UTF-8 or UTF-16.
_BLANK = b" \t\r\n\0\xef\xbb\xbf\xfe\xff"


def read_manifest(location: str | Path) -> Manifest:
    return fetch_manifest(location)[0]


def fetch_manifest(location: str | Path) -> tuple[Manifest, list[str]]:
    """The manifest, and the bases to try for its relative URLs: its address, then each that led there.

    The last address of a redirect may be signed for that one file, as at GitHub Releases.
    """
    if isinstance(location, str) and is_web(location):
        from ortbuild.util.download import download_redirected

        data, bases = download_redirected("the manifest", location, MANIFEST_LIMIT)
        return parse_manifest(data, redact(location)), bases
    path = _local_path(location)
    return _parse(read_text(path, limit=MANIFEST_LIMIT, what="manifest"), path), [str(path)]


def expand_home(path: str | Path) -> str:
    """Unlike `Path.expanduser`, this leaves text that is not a path as it is."""
    return os.path.expanduser(path)  # noqa: PTH111


def _local_path(location: str | Path) -> Path:
    if isinstance(location, str) and location.lower().startswith("file:"):
        return file_url_path(location)
    return Path(expand_home(location))


def parse_manifest(data: bytes, label: str) -> Manifest:
    if is_web(label) and re.match(rb"[^{\[]", data.lstrip(_BLANK)):
        message = f"Cannot download the manifest {label}: the answer is a web page or other text, not JSON."
        advice = "If this network has a sign-in page, open it in a browser. Otherwise check the address."
        raise DownloadError("download-failed", message, advice)
    return _parse(decode_text(data, f"The manifest {label}"), label)


def read_if_present(path: Path) -> Manifest | None:
    text = read_text(path, limit=MANIFEST_LIMIT, what="manifest") if path.exists() else ""
    return _parse(text, path) if text.strip() else None


def is_absolute(url: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]*:|/", url) is not None


def locate(url: str, manifest: str | Path) -> str | Path:
    """Resolve a URL in a manifest to a web address or, for a local manifest, to a path."""
    if isinstance(manifest, str) and is_web(manifest):
        url = urljoin(manifest, url)
    elif not is_absolute(url):
        return (_local_path(manifest).resolve().parent / unquote(url)).resolve()
    if not is_web(url):
        message = f"The manifest names {redact(url)}, which is neither relative nor an http or https address."
        raise InputError("bad-manifest", message, "Add that build again with `ortbuild manifest add`.")
    return url


def to_bytes(manifest: Manifest) -> bytes:
    """Indented, unless only the compact form is within the limit for reading."""
    document = manifest.model_dump(exclude_unset=True)
    for indent, separators in ((2, None), (None, (",", ":"))):
        data = (json.dumps(document, indent=indent, separators=separators) + "\n").encode()
        if len(data) <= MANIFEST_LIMIT:
            return data
    message = f"The manifest would have {len(data):,} bytes, and clients read at most {MANIFEST_LIMIT:,}."
    advice = "It has not been changed. Start another manifest for new releases, or remove old entries."
    raise InputError("file-too-large", message, advice)


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_bytes(path.resolve(), to_bytes(manifest))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path = path.resolve()
    LOCK_FILE.check_replaceable(lock := path.with_name(f".{path.name}.lock"))
    with file_lock(lock):
        yield


def same_content(one: Signed, other: Signed) -> bool:
    return one.model_dump() == other.model_dump()


def next_revision(old: Manifest, signed: Signed) -> Manifest:
    """If `signed` differs from the old content, increment the serial and drop the signatures."""
    if same_content(old.signed, signed):
        return old
    updated = signed.model_copy(update={"serial": old.signed.serial + 1})
    return old.model_copy(update={"signatures": [], "signed": updated})


def _parse(text: str, path: str | Path) -> Manifest:
    try:
        manifest = Manifest.model_validate_json(text)
    except ValidationError as error:
        errors = error.errors()
        for issue in errors:
            if issue["loc"] == ("signed", "format") and isinstance(issue["input"], int):
                message = (
                    f"The manifest {path} has format {issue['input']}, and this ortbuild reads {FORMAT}."
                )
                raise InputError("newer-format", message, "Upgrade ortbuild.") from error
        key = ".".join(map(str, errors[0]["loc"]))
        raise _invalid(path, f"{key}: {errors[0]['msg']}" if key else errors[0]["msg"]) from error
    hosts = manifest.signed.hosts
    ranges = {(entry.host, entry.versions) for entry in manifest.signed.entries}
    ranges |= {(name, row.versions) for name, host in hosts.items() for row in host.api}
    companions = {span for entry in manifest.signed.entries for span in entry.requires.companions.values()}
    try:
        for name, versions in sorted(ranges):
            if name not in hosts:
                raise InputError("bad-manifest", f"an entry is for the unknown host {name!r}", "")
            parse_range(versions, hosts[name].scheme)
        for span in sorted(companions):
            parse_range(span, "semver")
        for span in sorted({entry.requires.runtime or "*" for entry in manifest.signed.entries}):
            parse_range(span, "numeric")
    except InputError as error:
        raise _invalid(path, str(error).rstrip(".")) from error
    return manifest


def _invalid(path: str | Path, reason: str) -> InputError:
    advice = "Check that it is the right file, and restore it if it was edited. It has not been changed."
    return InputError("bad-manifest", f"{path} is not a valid manifest: {reason}.", advice)
