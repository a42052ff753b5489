"""Install a runtime from a manifest into a folder. On any failure, the previous runtime stays."""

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
from ortbuild.release.resolve import Query, best_entry
from ortbuild.release.swap import recover, swap_in
from ortbuild.util.download import download, web_transfer
from ortbuild.util.errors import CheckFailed, DownloadError, InputError, OrtbuildError, Problem
from ortbuild.util.files import remove, remove_leftovers, write_json
from ortbuild.util.reporter import Reporter
from ortbuild.util.urls import redact

# File managers create these in folders that they display.
_IGNORED_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")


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


class _State(BaseModel):
    """`state.json`: what this client has seen in signed manifests."""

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
    """Without `keys`, the signature is not checked and `state.json` is not written."""
    folder = into.resolve()
    work = folder.with_name(f".{folder.name or 'root'}.ortbuild")
    _installed_record(folder)
    manifest = read_manifest(location)
    label = f"The manifest {redact(str(location))}"
    if keys:
        trust.verify(manifest, keys, label)
    work.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "lock"):
        recover(folder, work / "old")
        remove_leftovers(work / "state.json")
        installed = _installed_record(folder)
        revoked = _update_state(work / "state.json", manifest.signed, label, name, trusted=bool(keys))
        try:
            entry = best_entry(manifest.signed, query, datetime.now(UTC), revoked)
            base = installed if installed and not differences(installed, folder, _IGNORED_FILES) else None
            is_current = base and base.id == entry.id
            fetched = None if is_current else _replace(entry, location, folder, base, work, reporter)
        except OrtbuildError as error:
            if installed and installed.id in revoked:
                raise _revoked_error(installed, folder, manifest.signed, error) from error
            raise
        finally:
            for leftover in ("new", "old") if folder.exists() else ("new",):
                with suppress(OSError):  # Windows cannot delete a library that is loaded.
                    remove(work / leftover)
        remove(work / "downloads")
    fields = (entry.id, entry.variant, entry.version, tuple(entry.eps), folder, folder / entry.library)
    size, is_delta = (fetched.size, fetched is not entry) if fetched else (0, False)
    return Installed(*fields, manifest.signed.serial, fetched is not None, size, is_delta)


def _installed_record(folder: Path) -> Record | None:
    """The installed build's record. Other files in the folder are an error, as a swap would lose them."""
    names = {path.name for path in folder.iterdir()}.difference(_IGNORED_FILES) if folder.exists() else set()
    if not names:
        return None
    try:
        record = Record.model_validate_json((folder / RECORD_NAME).read_bytes())
    except (OSError, ValidationError):
        message = f"{folder} holds files that are not an ortbuild build: {', '.join(sorted(names)[:5])}."
        raise InputError("folder-in-use", message, "Use a new or empty folder, or delete this one.") from None
    expected = {RECORD_NAME, *record.files, *record.links}
    found = (path for path in folder.rglob("*") if not path.is_dir() and path.name not in _IGNORED_FILES)
    if extra := sorted({path.relative_to(folder).as_posix() for path in found} - expected):
        message = f"{folder} holds files outside its build, which would be lost: {', '.join(extra[:5])}."
        raise InputError("folder-in-use", message, "Move them elsewhere.")
    return record


def _update_state(
    file: Path, manifest: Signed, label: str, name: str | None, *, trusted: bool
) -> frozenset[str]:
    """Reject an older manifest or one of another name. Returns every revoked id seen so far."""
    try:
        state = _State.model_validate_json(file.read_bytes()) if file.exists() else _State()
    except ValidationError:
        message = f"The state file {file}, which records the serials seen so far, is damaged."
        raise InputError("bad-state", message, "Restore it, or delete it to accept any serial.") from None
    if manifest.name != (expected := name or state.name or manifest.name):
        message = f"{label} is named {manifest.name}, and this folder expects {expected}."
        advice = f"Check the address. To switch manifests, pass `--name {manifest.name}`."
        raise CheckFailed("other-manifest", message, advice)
    if manifest.serial < (seen := state.serials.get(manifest.name, 0)):
        message = f"{label} has serial {manifest.serial}, and {seen} has been seen already."
        raise CheckFailed("older-serial", message, "Try again later, as a cache may be serving an old copy.")
    revoked = manifest.revoked_ids.union(state.revoked)
    if trusted:
        serials = state.serials | {manifest.name: manifest.serial}
        write_json(file, _State(name=manifest.name, serials=serials, revoked=sorted(revoked)).model_dump())
    return revoked


def _replace(
    entry: Entry, location: str | Path, folder: Path, base: Record | None, work: Path, reporter: Reporter
) -> File:
    """Swap in the entry's build, through a delta if possible. Returns the file that was downloaded."""
    new = work / "new"
    fetch = partial(_fetch, location=location, folder=work / "downloads", reporter=reporter)
    remove(new)
    new.mkdir()
    used: File | None = None
    if base and (delta := next((each for each in entry.deltas if each.base == base.id), None)):
        try:
            apply_delta(delta, fetch(delta), base, folder, new / "archive")
            used = delta
        except DownloadError as error:
            reporter.note(f"Downloading the full archive instead. {error}")
    archive = new / "archive" if used else fetch(entry)
    with reporter.step("Unpack and check"):
        record = read_record(archive)
        if any(getattr(record, key) != getattr(entry, key) for key in ("id", "unpacked_size", "library")):
            raise _invalid_archive(entry, "its record differs from the manifest's entry")
        top = unpack_archive(archive, new)[1]
        if errors := differences(record, top, _IGNORED_FILES):
            raise _invalid_archive(entry, "; ".join(errors))
        swap_in(top, folder, work / "old")
    return used or entry


def _fetch(file: File, location: str | Path, folder: Path, reporter: Reporter) -> Path:
    url, destination = str(locate(file.url, location)), folder / file.sha256
    name = redact(url).rpartition("/")[2]
    folder.mkdir(exist_ok=True)
    with reporter.step(f"Download {name}"):
        transfer = partial(web_transfer, limit=file.size, on_size=lambda n: reporter.progress(n, file.size))
        download(name, [url], f"sha256:{file.sha256}", destination, transfer, None)
    return destination


def _invalid_archive(entry: Entry, reason: str) -> CheckFailed:
    message = f"The archive of {entry.label} is invalid: {reason}."
    return CheckFailed("damaged-archive", message, "Report this to its publisher.")


def _revoked_error(installed: Record, folder: Path, manifest: Signed, cause: OrtbuildError) -> CheckFailed:
    reason = next((f" ({r.reason})" for r in manifest.revoked if r.id == installed.id and r.reason), "")
    message = f"The runtime in {folder}, {installed.variant} {installed.id[:12]}, is revoked{reason}."
    problem = Problem("revoked", message, "Do not load it until another is installed.")
    failure = CheckFailed.of([problem, *cause.problems])
    failure.document = cause.document
    return failure
