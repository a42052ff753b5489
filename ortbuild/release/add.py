"""Add archives to a manifest file."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from pydantic import ValidationError

from ortbuild.archive.copies import zstd_and_xz
from ortbuild.archive.read import check_archive, refuse_namesakes
from ortbuild.archive.record import Record
from ortbuild.recipe.plan import RUNTIME
from ortbuild.release.added_again import note_added_again
from ortbuild.release.delta import make_delta
from ortbuild.release.file import locked, next_revision, read_if_present, write_manifest
from ortbuild.release.floors import floors_of, ptx_driver_of, with_floors_of
from ortbuild.release.hosts import find_host, host_api, normalize_name, with_api_rows, with_scheme
from ortbuild.release.merge import with_deltas
from ortbuild.release.model import Entry, File, HostApi, HostApp, Manifest, Signed, added_after
from ortbuild.release.operators import operators_of
from ortbuild.release.resolve import api_shortfall
from ortbuild.release.succession import RivalGroups, refuse_regressions
from ortbuild.release.versions import Range, parse_range
from ortbuild.release.web_files import describe_web_files, extract_web_files
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import hash_file, relative_path


@dataclass(frozen=True)
class Addition:
    entries: tuple[Entry, ...]
    """One for each archive, including those that the manifest already listed."""
    changed: bool
    serial: int
    dropped_signatures: int


@dataclass(frozen=True)
class _HostReleases:
    """The host releases for which builds are being added."""

    name: str
    host: HostApp
    span: Range

    @property
    def required_apis(self) -> list[HostApi]:
        rows = [r for r in self.host.api if parse_range(r.versions, self.host.scheme).overlaps(self.span)]
        return sorted(rows, key=lambda row: -row.api_version)


def check_request(
    manifest: Path, host: str, versions: str, api: int | None, api_version: int | None, snapshot: bool
) -> None:
    """Before a build, raise the errors that `add_archives` would raise after it. Writes nothing."""
    folder = next(parent for parent in manifest.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        message = f"Cannot write {manifest}: {folder} is not a writable folder."
        raise InputError("file-error", message, "Choose another path.")
    releases = _find_releases(read_if_present(manifest), host, versions, api, None)
    for required in releases.required_apis:
        # The build's commit is not known yet, so a host that names one may turn out to match.
        if api_version and (shortfall := api_shortfall(required, api_version, snapshot, required.commit)):
            raise InputError.of([_api_too_old("This build", shortfall, releases, required, api_version)])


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
    """Add all of the archives or none. The file is not rewritten if nothing changes."""
    path = manifest.resolve()
    copies = dict(map(zstd_and_xz, archives))
    builds = [(archive, check_archive(archive), _url(archive, path, base_url)) for archive in copies]
    refuse_namesakes({archive: record for archive, record, _ in builds})
    companion_ranges = {name.lower(): parse_range(span, "semver").text for name, span in companions.items()}
    delta_bases = [(archive, check_archive(archive)) for archive in delta_from]
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path):
        old = read_if_present(path)
        releases = _find_releases(old, host, versions, api, commit)
        entries = [
            _make_entry(archive, copies[archive], record, url, releases, companion_ranges, supersede)
            for archive, record, url in builds
        ]
        before = old.signed if old else Signed(format=1, name=releases.name, serial=1, hosts={}, entries=[])
        _with_entries(before, releases, entries)  # Validate before any file is written.
        for index, (archive, record, _) in enumerate(builds):
            entries[index] = _write_side_files(entries[index], archive, record, delta_bases)
        after = _with_entries(before, releases, entries)
        if name is not None:
            after = after.model_copy(update={"name": normalize_name(name, "manifest")})
        new = next_revision(old, after) if old else Manifest(signatures=[], signed=after)
        if new is not old:
            write_manifest(path, new)
        stamps = {entry.key: entry.added for entry in before.entries}
        current = {entry.key: entry for entry in after.entries}
        entries = [current[entry.key] for entry in entries]
        if unmoved := [entry for entry in entries if stamps.get(entry.key, "") == entry.added]:
            note_added_again(path, after, unmoved)
    dropped = len(old.signatures) - len(new.signatures) if old else 0
    return Addition(tuple(entries), new is not old, new.signed.serial, dropped)


def _write_side_files(
    entry: Entry, archive: Path, record: Record, delta_bases: list[tuple[Path, Record]]
) -> Entry:
    """Write the web files and deltas that are served beside the archive, and add the deltas to the entry."""
    if record.glue:
        extract_web_files(archive, archive.parent)
    deltas = (
        make_delta(base_archive, archive, archive.parent, entry.folder)
        for base_archive, base in delta_bases
        if base.id != record.id and (base.platform, base.arch) == (record.platform, record.arch)
        if base.is_plugin == record.is_plugin
    )
    return with_deltas(entry, list(filter(None, deltas)))


def _find_releases(
    old: Manifest | None, host: str, versions: str, api: int | None, commit: str | None
) -> _HostReleases:
    """Combine the manifest's copy of the host with its definition, `--api` and `--commit`."""
    name, definition = find_host(host)
    app = (old.signed.hosts.get(name) if old else None) or HostApp(scheme="numeric")
    app = with_scheme(name, app, definition) if definition else app
    span = parse_range(versions, app.scheme)
    if row := host_api(span.text, api, commit):
        app = with_api_rows(app, [row], may_lower=True)
    app = with_api_rows(app, definition.api if definition else (), may_lower=False)
    return _HostReleases(name, app, span)


def _url(archive: Path, manifest: Path, base_url: str | None) -> str:
    if base_url is None:
        absolute = archive.parent.resolve() / archive.name
        return quote(os.fsencode(relative_path(absolute, manifest.parent)))
    if not re.fullmatch(r"(?i)https?://[^\s/@?#]+(/[^\s?#]*)?", base_url):
        advice = "Give the folder's public URL, with no password, query or spaces."
        raise InputError("bad-url", "--base-url is not a plain http or https address.", advice)
    return f"{base_url.rstrip('/')}/{quote(os.fsencode(archive.name))}"


def _make_entry(
    archive: Path,
    xz: Path | None,
    record: Record,
    url: str,
    releases: _HostReleases,
    companions: Mapping[str, str],
    supersede: bool,
) -> Entry:
    pin = next((source.pin for source in record.sources if source.name == RUNTIME), "")
    requires: dict[str, object] = {
        **floors_of(record),
        "platform": record.platform,
        "arch": record.arch,
        "linkage": "plugin" if record.is_plugin else "static" if record.is_static else "shared",
    }
    if record.model_set:
        requires["model_set"] = record.model_set
    if companions:
        requires["companions"] = dict(sorted(companions.items()))
    values = record.model_dump(
        mode="json",
        include={"id", "library", "version", "variant", "eps", "features", "api_version", "snapshot"},
    ) | {
        "host": releases.name,
        "versions": releases.span.text,
        "requires": requires,
        "url": url,
        "sha256": hash_file(archive),
        "size": archive.stat().st_size,
        "unpacked_size": record.unpacked_size,
    }
    if pin.startswith("git:"):
        values["commit"] = pin.removeprefix("git:")
    if ptx_driver := ptx_driver_of(record):
        values["ptx_driver"] = ptx_driver
    if operators := operators_of(record):
        values["operators"] = operators
    if supersede:
        values["supersedes"] = True
    folder_url = url[: url.rfind("/") + 1]
    if xz:
        name = quote(os.fsencode(xz.name))
        values["xz"] = File(url=folder_url + name, sha256=hash_file(xz), size=xz.stat().st_size)
    try:
        if record.glue:
            values["web"] = describe_web_files(archive, record, folder_url)
        if opt_in := Entry.model_validate(values).opt_in_features:
            requires["features"] = opt_in
        return Entry.model_validate(values)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        message = f"The record in {archive} has an invalid {key}."
        raise InputError("not-an-archive", message, "Build it again.") from error


def _with_entries(manifest: Signed, releases: _HostReleases, added: Sequence[Entry]) -> Signed:
    hashes = {entry.id: entry.sha256 for entry in manifest.entries}
    problems = []
    for entry in added:
        label = f"The build {entry.variant} {entry.id[:12]}"
        if (listed := hashes.setdefault(entry.id, entry.sha256)) != entry.sha256:
            message = f"{label} is listed with sha256 {listed}, but this archive has {entry.sha256}."
            problems.append(Problem("changed-archive", message, "Use the archive that was added first."))
        if entry.id in manifest.revoked_ids:
            problems.append(Problem("revoked", f"{label} is revoked.", "Add another build."))
        for required in () if entry.is_add_on else releases.required_apis:
            if shortfall := api_shortfall(required, entry.api_version, entry.snapshot, entry.commit):
                problems.append(_api_too_old(label, shortfall, releases, required, entry.api_version))
                break
    if problems:
        raise InputError.of(problems)
    manifest = manifest.model_copy(update={"hosts": manifest.hosts | {releases.name: releases.host}})
    refuse_regressions(manifest, added)
    entries = {entry.key: entry for entry in manifest.entries}
    groups, keys = RivalGroups(manifest), {entry.key for entry in added}
    stamp = {"added": added_after(manifest.entries)}
    winners = (rival for entry in added for rival in groups.of(entry).select(groups.of(entry).after(entry)))
    # If one of them has been replaced since, as before a revert, all go to the end in their order.
    is_replaced = any(rival.key not in keys for rival in winners)
    for entry in added:
        old = entries.pop(entry.key, None) if is_replaced else entries.get(entry.key)
        updated = _updated(old, entry) if old else entry
        entries[entry.key] = updated if old and not is_replaced else updated.model_copy(update=stamp)
    return manifest.model_copy(update={"entries": list(entries.values())})


def _updated(old: Entry, new: Entry) -> Entry:
    """Update an entry that is added again, keeping unknown keys and values that the new one does not set."""
    changes = {
        name: value
        for name in ("url", "web", "xz", "supersedes", "operators")
        if (value := getattr(new, name))
    }
    required = {name: value for name in ("companions", "features") if (value := getattr(new.requires, name))}
    changes["requires"] = old.requires.model_copy(update=required)
    return with_deltas(with_floors_of(old.model_copy(update=changes), new), [*new.deltas, *old.deltas])


def _api_too_old(
    label: str, shortfall: str, releases: _HostReleases, required: HostApi, api_version: int
) -> Problem:
    advice = "Build a newer ONNX Runtime, or narrow --versions to host releases that require an older API."
    if api_version == required.api_version:
        advice += " If the host was compiled against this exact commit, pass it with `manifest add --commit`."
    return Problem("api-too-old", f"{label} {shortfall} ({releases.name} {required.versions}).", advice)
