"""Read a manifest from a file or a web server, and change one under its lock."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urljoin

from filelock import FileLock
from pydantic import ValidationError

from ortbuild.release.model import FORMAT, Manifest, Signed
from ortbuild.release.versions import parse_range
from ortbuild.util.errors import InputError
from ortbuild.util.files import decode_text, read_text, write_bytes
from ortbuild.util.urls import is_web, redact

MANIFEST_LIMIT = 64_000_000


def read_manifest(location: str | Path) -> Manifest:
    if isinstance(location, str) and is_web(location):
        from ortbuild.util.download import download_bytes

        return parse_manifest(download_bytes("the manifest", location, MANIFEST_LIMIT), redact(location))
    return _parse(read_text(Path(location), limit=MANIFEST_LIMIT, what="manifest"), location)


def parse_manifest(data: bytes, label: str) -> Manifest:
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
        return (Path(manifest).resolve().parent / unquote(url)).resolve()
    if not is_web(url):
        message = f"The manifest names {redact(url)}, which is neither relative nor an http or https address."
        raise InputError("bad-manifest", message, "Add that build again with `ortbuild manifest add`.")
    return url


def to_bytes(manifest: Manifest) -> bytes:
    return (json.dumps(manifest.model_dump(exclude_unset=True), indent=2) + "\n").encode()


def write_manifest(path: Path, manifest: Manifest) -> None:
    write_bytes(path.resolve(), to_bytes(manifest))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path = path.resolve()
    with FileLock(path.with_name(f".{path.name}.lock")):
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
    except InputError as error:
        raise _invalid(path, str(error).rstrip(".")) from error
    return manifest


def _invalid(path: str | Path, reason: str) -> InputError:
    advice = "Check that it is the right file, and restore it if it was edited. It has not been changed."
    return InputError("bad-manifest", f"{path} is not a valid manifest: {reason}.", advice)
