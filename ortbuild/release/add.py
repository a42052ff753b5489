"""Add archives to a manifest file."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from ortbuild.archive.read import check_archive
from ortbuild.archive.record import Record
from ortbuild.recipe.plan import RUNTIME
from ortbuild.release.delta import make_delta
from ortbuild.release.file import existing, locked, revised, write_manifest
from ortbuild.release.hosts import find_host, host_api, plain_name, with_rows, with_scheme
from ortbuild.release.merge import with_deltas
from ortbuild.release.model import ASKED_FEATURES, Entry, HostApi, HostApp, Manifest, Signed
from ortbuild.release.resolve import api_shortfall
from ortbuild.release.versions import Range, parse_range
from ortbuild.release.web_files import loose_files, write_loose
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import hash_file


@dataclass(frozen=True)
class Addition:
    entries: tuple[Entry, ...]
    """One for each archive, whether it is new or was there already."""
    changed: bool
    serial: int
    dropped_signatures: int


@dataclass(frozen=True)
class _Offer:
    """The releases of a host to which builds are being offered."""

    name: str
    host: HostApp
    span: Range

    @property
    def needs(self) -> list[HostApi]:
        rows = (
            row for row in self.host.api if parse_range(row.versions, self.host.scheme).overlaps(self.span)
        )
        return sorted(rows, key=lambda row: -row.api_version)


def check_request(
    manifest: Path, host: str, versions: str, api: int | None, api_version: int, snapshot: bool
) -> None:
    """Refuse before a build what `add_archives` would refuse after it. Writes nothing."""
    folder = next(parent for parent in manifest.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(
            "file-error", f"Cannot write {manifest}: {folder} is not a writable folder.", "Name another path."
        )
    offer = _offer(existing(manifest), host, versions, api, None)
    for need in offer.needs:
        # The build's commit is not known yet, so a host that names one may turn out to match.
        if shortfall := api_shortfall(need, api_version, snapshot, need.commit):
            raise InputError.of([_too_old("This build", shortfall, offer, need, api_version)])


def add_archives(
    manifest: Path,
    archives: Sequence[Path],
    host: str,
    versions: str,
    api: int | None = None,
    *,
    commit: str | None = None,
    base_url: str | None = None,
    name: str | None = None,
    companions: Mapping[str, str] = {},
    supersede: bool = False,
    delta_from: Sequence[Path] = (),
) -> Addition:
    """Add all of the archives or none. The file is left alone if it says all this already."""
    path = manifest.resolve()
    builds = [(archive, check_archive(archive), _url(archive, path, base_url)) for archive in archives]
    spans = {name.lower(): parse_range(span, "semver").text for name, span in companions.items()}
    older = [(archive, check_archive(archive)) for archive in delta_from]
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path):
        old = existing(path)
        offer = _offer(old, host, versions, api, commit)
        entries = [_entry(*build, offer, spans, supersede) for build in builds]
        before = old.signed if old else Signed(format=1, name=offer.name, serial=1, hosts={}, entries=[])
        _with_entries(before, offer, entries)  # Refuse before anything is written.
        entries = [
            _with_files(entry, *build[:2], older) for entry, build in zip(entries, builds, strict=True)
        ]
        after = _with_entries(before, offer, entries)
        if name is not None:
            after = after.model_copy(update={"name": plain_name(name, "manifest")})
        new = revised(old, after) if old else Manifest(signatures=[], signed=after)
        if new is not old:
            write_manifest(path, new)
    dropped = len(old.signatures) - len(new.signatures) if old else 0
    return Addition(tuple(entries), new is not old, new.signed.serial, dropped)


def _with_files(entry: Entry, archive: Path, record: Record, older: Sequence[tuple[Path, Record]]) -> Entry:
    """Write what is served beside the archive."""
    if record.glue:
        write_loose(archive, archive.parent)
    bases = [
        file
        for file, its in older
        if its.id != record.id and (its.platform, its.arch) == (record.platform, record.arch)
    ]
    deltas = (make_delta(base, archive, archive.parent, entry.folder) for base in bases)
    return with_deltas(entry, list(filter(None, deltas)))


def _offer(old: Manifest | None, host: str, versions: str, api: int | None, commit: str | None) -> _Offer:
    name, defined = find_host(host)
    known = (old.signed.hosts.get(name) if old else None) or HostApp(scheme="numeric")
    known = with_scheme(name, known, defined) if defined else known
    span = parse_range(versions, known.scheme)
    if stated := host_api(span.text, api, commit):
        known = with_rows(known, [stated], may_lower=True)
    return _Offer(name, with_rows(known, defined.api if defined else (), may_lower=False), span)


def _url(archive: Path, manifest: Path, base_url: str | None) -> str:
    if base_url is None:
        located = archive.parent.resolve() / archive.name
        return quote(os.fsencode(Path(os.path.relpath(located, manifest.parent)).as_posix()))
    if not re.fullmatch(r"(?i)https?://[^\s/@?#]+(/[^\s?#]*)?", base_url):
        raise InputError(
            "bad-url",
            "--base-url is not a plain http or https address.",
            "Give the folder's public address, with no password, query or spaces.",
        )
    return f"{base_url.rstrip('/')}/{quote(os.fsencode(archive.name))}"


def _entry(
    archive: Path, record: Record, url: str, offer: _Offer, companions: Mapping[str, str], supersede: bool
) -> Entry:
    pin = next((source.pin for source in record.sources if source.name == RUNTIME), "")
    requires: dict[str, object] = {
        **record.requires,
        "platform": record.platform,
        "arch": record.arch,
        "linkage": "static" if "static" in record.features else "shared",
    }
    if asked := [feature for feature in ASKED_FEATURES if feature in record.features]:
        requires["features"] = asked
    if companions:
        requires["companions"] = dict(sorted(companions.items()))
    if record.cuda:
        requires |= {"cuda_arches": list(record.cuda.arches), "libraries": list(record.cuda.libraries)}
        requires |= {"driver": record.cuda.driver} if record.cuda.driver else {}
    values = record.model_dump(
        mode="json",
        include={"id", "library", "version", "variant", "eps", "features", "api_version", "snapshot"},
    ) | {
        "host": offer.name,
        "versions": offer.span.text,
        "requires": requires,
        "url": url,
        "sha256": hash_file(archive),
        "size": archive.stat().st_size,
        "unpacked_size": record.unpacked_size,
    }
    if pin.startswith("git:"):
        values["commit"] = pin.removeprefix("git:")
    if supersede:
        values["supersedes"] = True
    try:
        if record.glue:
            values["web"] = loose_files(record, url[: url.rfind("/") + 1])
        return Entry.model_validate(values)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(
            "not-an-archive", f"The record in {archive} has an unusable {key}.", "Build it again."
        ) from error


def _with_entries(manifest: Signed, offer: _Offer, added: Sequence[Entry]) -> Signed:
    entries = list(manifest.entries)
    hashes = {entry.id: entry.sha256 for entry in manifest.entries}
    problems = []
    for entry in added:
        label = f"The build {entry.variant} {entry.id[:12]}"
        if hashes.setdefault(entry.id, entry.sha256) != entry.sha256:
            message = (
                f"{label} is listed with sha256 {hashes[entry.id]}, but this archive has {entry.sha256}."
            )
            problems.append(Problem("changed-archive", message, "Use the archive that was added first."))
        if entry.id in manifest.revoked_ids:
            problems.append(Problem("revoked", f"{label} is revoked.", "Add another build."))
        for need in offer.needs:
            if shortfall := api_shortfall(need, entry.api_version, entry.snapshot, entry.commit):
                problems.append(_too_old(label, shortfall, offer, need, entry.api_version))
                break
        places = [place for place, old in enumerate(entries) if old.key == entry.key]
        for place in places:
            entries[place] = _restated(entries[place], entry)
        if not places:
            entries.append(entry)
    if problems:
        raise InputError.of(problems)
    hosts = manifest.hosts | {offer.name: offer.host}
    return manifest.model_copy(update={"hosts": hosts, "entries": entries})


def _restated(old: Entry, new: Entry) -> Entry:
    """Keys that this ortbuild does not know stay, and so does what the new entry is silent on."""
    changes: dict[str, object] = {
        name: getattr(new, name) for name in ("url", "web", "supersedes") if getattr(new, name)
    }
    if new.requires.companions:
        changes["requires"] = old.requires.model_copy(update={"companions": new.requires.companions})
    return with_deltas(old.model_copy(update=changes), [*new.deltas, *old.deltas])


def _too_old(label: str, shortfall: str, offer: _Offer, need: HostApi, api_version: int) -> Problem:
    advice = "Build a newer ONNX Runtime, or narrow --versions to host releases that ask for an older API."
    if api_version == need.api_version:
        advice += " If the host was compiled against this very commit, say so with `manifest add --commit`."
    return Problem("api-too-old", f"{label} {shortfall} ({offer.name} {need.versions}).", advice)
