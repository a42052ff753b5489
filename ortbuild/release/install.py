"""From a manifest to a checked runtime in a folder. Whatever fails, the runtime that was there stays."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from ortbuild.archive.contents import differences
from ortbuild.archive.read import read_record, unpack_archive
from ortbuild.archive.record import RECORD_NAME, Record
from ortbuild.release import trust
from ortbuild.release.delta import apply_delta
from ortbuild.release.file import locate, read_manifest
from ortbuild.release.model import Entry, File, Signed
from ortbuild.release.resolve import Query, best
from ortbuild.release.swap import recover, swap_in
from ortbuild.util.download import download, web_transfer
from ortbuild.util.errors import CheckFailed, DownloadError, InputError, OrtbuildError, Problem
from ortbuild.util.files import remove, remove_leftovers, write_json
from ortbuild.util.reporter import Reporter
from ortbuild.util.urls import redact

# File managers leave these in any folder that they show.
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Installed:
    id: str
    variant: str
    version: str
    eps: tuple[str, ...]
    folder: Path
    library: Path
    serial: int
    changed: bool
    downloaded: int
    """Bytes."""
    delta: bool


class _Memory(BaseModel):
    """What a client has seen signed, by manifest name."""

    format: int = 1
    name: str | None = None
    serials: dict[str, int] = {}
    revoked: list[str] = []


def install(
    location: str | Path,
    into: Path,
    query: Query,
    keys: Sequence[Ed25519PublicKey],
    reporter: Reporter,
    name: str | None = None,
) -> Installed:
    """With no `keys`, nothing is trusted, and so nothing is remembered."""
    folder = into.resolve()
    own = folder.with_name(f".{folder.name or 'root'}.ortbuild")
    _present(folder)
    manifest = read_manifest(location)
    label = f"The manifest {redact(str(location))}"
    if keys:
        trust.verify(manifest, keys, label)
    own.mkdir(parents=True, exist_ok=True)
    with FileLock(own / "lock"):
        recover(folder, own / "old")
        remove_leftovers(own / "state.json")
        present = _present(folder)
        revoked = _remember(own / "state.json", manifest.signed, label, name, trusted=bool(keys))
        try:
            entry = best(manifest.signed, query, datetime.now(UTC), revoked)
            base = present if present and not _faults(present, folder) else None
            fetched = (
                None
                if base and base.id == entry.id
                else _replace(entry, location, folder, base, own, reporter)
            )
        except OrtbuildError as error:
            if present and present.id in revoked:
                raise _stranded(present, folder, manifest.signed, error) from error
            raise
        finally:
            for leftover in ("new", "old" if folder.exists() else "new"):
                with suppress(OSError):  # Windows keeps a library that is in use.
                    remove(own / leftover)
        remove(own / "downloads")
    facts = (entry.id, entry.variant, entry.version, tuple(entry.eps), folder, folder / entry.library)
    size, is_delta = (fetched.size, fetched is not entry) if fetched else (0, False)
    return Installed(*facts, manifest.signed.serial, fetched is not None, size, is_delta)


def _present(folder: Path) -> Record | None:
    """The build in a folder. One that holds anything else is refused, as a swap would lose that."""
    names = {path.name for path in folder.iterdir()}.difference(_LITTER) if folder.exists() else set()
    if not names:
        return None
    try:
        record = Record.model_validate_json((folder / RECORD_NAME).read_bytes())
    except (OSError, ValidationError):
        message = f"{folder} holds files that are not a build of ortbuild's: {', '.join(sorted(names)[:5])}."
        raise InputError(
            "folder-in-use", message, "Name a new or empty folder, or delete this one."
        ) from None
    known = {RECORD_NAME, *record.files, *record.links}
    found = (path for path in folder.rglob("*") if not path.is_dir() and path.name not in _LITTER)
    if strays := sorted({path.relative_to(folder).as_posix() for path in found} - known):
        message = (
            f"{folder} holds files that are no part of its build, and would be lost: {', '.join(strays[:5])}."
        )
        raise InputError("folder-in-use", message, "Move them elsewhere.")
    return record


def _faults(record: Record, folder: Path) -> list[str]:
    return differences(record, folder, ignoring=_LITTER)


def _remember(file: Path, manifest: Signed, label: str, name: str | None, *, trusted: bool) -> frozenset[str]:
    """Refuse an older or another manifest. Returns every revocation that has been seen."""
    try:
        memory = _Memory.model_validate_json(file.read_bytes()) if file.exists() else _Memory()
    except ValidationError:
        message = f"{file}, which holds the serials that have been seen, is damaged."
        raise InputError(
            "bad-state", message, "Restore it, or delete it to trust the next manifest's."
        ) from None
    if manifest.name != (expected := name or memory.name or manifest.name):
        raise CheckFailed(
            "other-manifest",
            f"{label} is named {manifest.name}, and this folder follows {expected}.",
            f"Check the address. To change over, pass `--name {manifest.name}`.",
        )
    if manifest.serial < (seen := memory.serials.get(manifest.name, 0)):
        raise CheckFailed(
            "older-serial",
            f"{label} has serial {manifest.serial}, and {seen} has been seen already.",
            "Try again later, as a cache may be serving an old copy.",
        )
    revoked = manifest.revoked_ids.union(memory.revoked)
    if trusted:
        serials = memory.serials | {manifest.name: manifest.serial}
        write_json(file, _Memory(name=manifest.name, serials=serials, revoked=sorted(revoked)).model_dump())
    return revoked


def _replace(
    entry: Entry, location: str | Path, folder: Path, base: Record | None, own: Path, reporter: Reporter
) -> File:
    """Returns what was downloaded."""
    new, fetch = own / "new", partial(_fetch, location=location, folder=own / "downloads", reporter=reporter)
    remove(new)
    new.mkdir()
    used: File | None = None
    if base and (delta := next((each for each in entry.deltas if each.base == base.id), None)):
        try:
            apply_delta(delta, fetch(delta), base, folder, new / "archive")
            used = delta
        except DownloadError as error:
            reporter.note(f"Taking the whole archive. {error}")
    archive = new / "archive" if used else fetch(entry)
    with reporter.step("Unpack and check"):
        record = read_record(archive)
        if (record.id, record.unpacked_size, record.library) != (
            entry.id,
            entry.unpacked_size,
            entry.library,
        ):
            raise _wrong(entry, "its record differs from the manifest's entry")
        top = unpack_archive(archive, new)[1]
        if faults := _faults(record, top):
            raise _wrong(entry, "; ".join(faults))
        swap_in(top, folder, own / "old")
    return used or entry


def _fetch(file: File, location: str | Path, folder: Path, reporter: Reporter) -> Path:
    url, partial_file = str(locate(file.url, location)), folder / file.sha256
    name = redact(url).rpartition("/")[2]
    folder.mkdir(exist_ok=True)
    with reporter.step(f"Download {name}"):
        transfer = partial(
            web_transfer, limit=file.size, on_size=lambda size: reporter.progress(size, file.size)
        )
        download(name, [url], f"sha256:{file.sha256}", partial_file, transfer, None)
    return partial_file


def _wrong(entry: Entry, why: str) -> CheckFailed:
    return CheckFailed(
        "damaged-archive", f"The archive of {entry.label} is refused: {why}.", "Tell its publisher."
    )


def _stranded(present: Record, folder: Path, manifest: Signed, cause: OrtbuildError) -> CheckFailed:
    reason = next(
        (f" ({each.reason})" for each in manifest.revoked if each.id == present.id and each.reason), ""
    )
    message = f"The runtime in place in {folder}, {present.variant} {present.id[:12]}, is revoked{reason}."
    failure = CheckFailed.of(
        [Problem("revoked", message, "Do not load it until another is installed."), *cause.problems]
    )
    failure.document = cause.document
    return failure
