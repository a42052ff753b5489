"""Download an entry's build, check it, and swap it into a folder whose state folder is locked."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ortbuild.archive.contents import differences
from ortbuild.archive.read import read_record, unpack_archive
from ortbuild.archive.record import RECORD_NAME, Record
from ortbuild.release.delta import apply_delta
from ortbuild.release.file import locate
from ortbuild.release.model import Entry, File
from ortbuild.release.occupant import IGNORED_FILES, inspect_folder
from ortbuild.release.state import RECORD_COPY
from ortbuild.release.swap import swap_in, write_durably
from ortbuild.util.download import download, web_transfer
from ortbuild.util.errors import CheckFailed, DownloadError
from ortbuild.util.files import leftovers_of, remove
from ortbuild.util.reporter import Reporter
from ortbuild.util.urls import redact
from ortbuild.util.windows_files import extended


def clean(folder: Path, work: Path) -> None:
    """Windows cannot delete a library that is loaded, so that is left for a later run."""
    leftovers = [work / "new", *leftovers_of(work / "old"), *([work / "old"] if folder.exists() else [])]
    for leftover in leftovers:
        with suppress(OSError):
            remove(leftover, wait=False)


def settle(folder: Path, work: Path) -> None:
    """Once the right build is in place."""
    with suppress(OSError):
        _remove_downloads(extended(work / "downloads"))
    with suppress(OSError):
        write_durably(work / RECORD_COPY, (folder / RECORD_NAME).read_bytes())


def _remove_downloads(folder: Path) -> None:
    for file in folder.iterdir():
        if re.fullmatch("[0-9a-f]{64}", file.name):
            file.unlink()
    folder.rmdir()


def place(
    entry: Entry,
    bases: Sequence[str | Path],
    folder: Path,
    base: Record | None,
    work: Path,
    reporter: Reporter,
) -> File:
    """Swap in the entry's build, through a delta or xz if possible. Returns the file that was downloaded."""
    new = extended(work / "new")
    fetch = partial(_fetch, bases=bases, folder=extended(work / "downloads"), reporter=reporter)
    remove(new)
    new.mkdir()
    used: File | None = None
    archive = new / "archive"
    if base and (delta := next((each for each in entry.deltas if each.base == base.id), None)):
        try:
            apply_delta(delta, fetch(delta), base, extended(folder), archive)
            used = delta
        except DownloadError as error:
            reporter.note(f"Downloading the full archive instead. {error}")
    if not used and entry.xz and entry.xz.size < entry.size:
        try:
            used, archive = entry.xz, fetch(entry.xz)
        except DownloadError as error:
            reporter.note(f"Downloading the larger archive instead. {error}")
    if not used:
        used, archive = entry, fetch(entry)
    with reporter.step("Unpack and check"):
        record = read_record(archive)
        if any(getattr(record, key) != getattr(entry, key) for key in ("id", "unpacked_size", "library")):
            raise _invalid_archive(entry, "its record differs from the manifest's entry")
        top = unpack_archive(archive, new)[1]
        if errors := differences(record, top, IGNORED_FILES):
            raise _invalid_archive(entry, "; ".join(errors))
        inspect_folder(folder).preserve(top, reporter)
        swap_in(top, folder, work / "old")
    return used


def _fetch(file: File, bases: Sequence[str | Path], folder: Path, reporter: Reporter) -> Path:
    urls, destination = (
        list(dict.fromkeys(str(locate(file.url, base)) for base in bases)),
        folder / file.sha256,
    )
    name = redact(urls[0]).rpartition("/")[2]
    folder.mkdir(exist_ok=True)
    with reporter.step(f"Download {name}"):
        transfer = partial(web_transfer, limit=file.size, on_size=lambda n: reporter.progress(n, file.size))
        download(name, urls, f"sha256:{file.sha256}", destination, transfer, None)
    return destination


def _invalid_archive(entry: Entry, reason: str) -> CheckFailed:
    message = f"The archive of {entry.label} is invalid: {reason}."
    return CheckFailed("damaged-archive", message, "Report this to its publisher.")
