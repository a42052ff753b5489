"""Upload a manifest's files, which never change, and then the manifest."""

from __future__ import annotations

import hashlib
import json
import posixpath
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ortbuild.archive import attestations
from ortbuild.archive.read import read_record, symbols_of
from ortbuild.release import trust
from ortbuild.release.commit import Authority, Remote
from ortbuild.release.delta import make_delta
from ortbuild.release.file import is_absolute, locate, read_manifest
from ortbuild.release.gate import gather_receipts, obstacles
from ortbuild.release.merge import with_deltas
from ortbuild.release.model import Delta, Entry, File, Manifest, Signed
from ortbuild.release.web_files import write_loose
from ortbuild.stores.store import Store
from ortbuild.util.download import MAX_BYTES, remote_size
from ortbuild.util.errors import CheckFailed, DownloadError, InputError, Problem
from ortbuild.util.files import hash_file
from ortbuild.util.reporter import Reporter
from ortbuild.util.unpack import escapes


@dataclass(frozen=True)
class PublishOptions:
    authority: Authority
    receipts: Sequence[Path] = ()
    allowed: Sequence[str] = ()
    deltas: int = 2
    symbols: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class Published:
    manifest: str
    """Where it is in the store."""
    dry_run: bool
    serial: int
    changed: bool
    signed: bool
    uploaded: tuple[str, ...]
    """In a dry run, those that would be, but for deltas that are yet to be made."""


@dataclass(frozen=True)
class _Upload:
    name: str
    read: Callable[[], bytes]
    exact: bool = True
    """Whether the manifest names its hash. If not, a copy that is there already will do."""


def publish(path: Path, store: Store, options: PublishOptions, reporter: Reporter) -> Published:
    local, location = read_manifest(path), f"{store.label.rstrip('/')}/{path.name}"
    if local.signatures and options.authority.public:
        trust.verify(local, options.authority.public, f"The manifest {path}")
    remote = Remote(store, path.name, options.authority)
    remote.read()
    before = remote.manifest.signed if remote.manifest else None
    listed = {file.sha256 for entry in (before.entries if before else ()) for file in entry.files}
    revoked = local.signed.revoked_ids | (before.revoked_ids if before else set())
    live = [entry for entry in local.signed.entries if entry.id not in revoked]
    new = list({entry.id: entry for entry in live if entry.sha256 not in listed}.values())
    here = {file.sha256: _local_file(file, path) for entry in live for file in entry.files}

    allowed = [name.lower() for name in options.allowed]
    receipts = gather_receipts([*{here[entry.sha256].parent for entry in new}, *options.receipts])
    if problems := [problem for entry in new for problem in obstacles(entry, receipts, allowed)]:
        raise CheckFailed.of(problems)
    local = _for_the_store(local)
    planned = remote.successor(local)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        if before and not options.dry_run and (options.authority.keys or not local.signatures):
            made = {e.id: _deltas(e, here[e.sha256], before, store, scratch, options, reporter) for e in new}
            here |= {delta.sha256: scratch / _name(delta) for deltas in made.values() for delta in deltas}
            local = _with_made(local, made)
        entries = [entry for entry in local.signed.entries if entry.id not in revoked]
        uploads = {u.name: u for e in entries for u in _uploads(e, listed, here, store, scratch, options)}
        if options.dry_run:
            result = planned or remote.manifest or local
            return Published(
                location, True, result.signed.serial, bool(planned), bool(result.signatures), tuple(uploads)
            )
        with reporter.step(f"Upload to {store.label}"):
            sent = []
            for done, upload in enumerate(uploads.values()):
                reporter.progress(done, len(uploads), upload.name)
                sent += [upload.name] * _send(upload, store)
    with reporter.step(f"Write {path.name}"):
        changed = remote.commit(local, reporter)
    assert remote.manifest
    return Published(
        location, False, remote.manifest.signed.serial, changed, bool(remote.manifest.signatures), tuple(sent)
    )


def _name(file: File) -> str:
    return unquote(posixpath.basename(urlsplit(file.url).path))


def _place(file: File) -> str:
    """Its name in the store. An absolute URL is taken to lead to the store's top."""
    if not is_absolute(file.url):
        return unquote(file.url)
    folder = posixpath.basename(urlsplit(file.url).path.rpartition("/")[0])
    is_loose = folder.startswith("onnxruntime-") and file.url.endswith((".mjs", ".wasm"))
    return f"{unquote(folder)}/{_name(file)}" if is_loose else _name(file)


def _local_file(file: File, manifest: Path) -> Path:
    place = locate(file.url, manifest)
    return place if isinstance(place, Path) else manifest.parent / _place(file)


def _for_the_store(local: Manifest) -> Manifest:
    """An archive that lies outside the manifest's folder goes beside it."""

    def moved(entry: Entry) -> Entry:
        if is_absolute(entry.url) or not escapes(unquote(entry.url)):
            return entry
        document = entry.model_dump(exclude_unset=True)
        for file in (document, *document.get("deltas", ()), *document.get("web", {}).values()):
            file["url"] = file["url"].removeprefix(entry.folder)
        return Entry.model_validate(document)

    entries = list(map(moved, local.signed.entries))
    for file in (file for entry in entries for file in entry.files if escapes(_place(file))):
        raise InputError("bad-manifest", f"{file.url} leads out of the store.", "Add that build again.")
    if entries == local.signed.entries:
        return local
    signed = local.signed.model_copy(update={"entries": entries})
    # A signature that no longer holds still says that the manifest must not go up unsigned.
    return local.model_copy(update={"signed": signed, "signatures": [{}] * bool(local.signatures)})


def _with_made(local: Manifest, made: dict[str, list[Delta]]) -> Manifest:
    def placed(entry: Entry) -> Entry:
        deltas = [each.model_copy(update={"url": entry.folder + each.url}) for each in made.get(entry.id, ())]
        return with_deltas(entry, [*entry.deltas, *deltas])

    signed = local.signed.model_copy(update={"entries": list(map(placed, local.signed.entries))})
    return local.model_copy(update={"signed": signed})


def _deltas(
    entry: Entry,
    archive: Path,
    before: Signed,
    store: Store,
    scratch: Path,
    options: PublishOptions,
    reporter: Reporter,
) -> list[Delta]:
    """From the latest published builds of the same variant, revoked ones too, as clients must leave those."""
    earlier = {
        e.id: e for e in reversed(before.entries) if (e.host, e.variant) == (entry.host, entry.variant)
    }
    made = []
    for old in list(earlier.values())[: options.deltas]:
        if (
            not archive.is_file()
            or any(delta.base == old.id for delta in entry.deltas)
            or escapes(_place(old))
        ):
            continue
        with reporter.step(f"Make a delta from {old.id[:12]} to {entry.id[:12]}"):
            stored = store.get(_place(old), MAX_BYTES)
            if stored and hashlib.sha256(stored.data).hexdigest() == old.sha256:
                (scratch / "old").write_bytes(stored.data)
                made.append(make_delta(scratch / "old", archive, scratch, ""))
    return list(filter(None, made))


def _uploads(
    entry: Entry,
    listed: set[str],
    here: dict[str, Path],
    store: Store,
    scratch: Path,
    options: PublishOptions,
) -> Iterator[_Upload]:
    archive = here[entry.sha256]
    if entry.web and archive.is_file() and entry.web.wasm.sha256 not in listed:
        here = here | {hash_file(file): file for file in write_loose(archive, scratch)}
    # Two modules can have the same glue, each in its own folder.
    for file in (
        entry.files if entry.sha256 not in listed else [f for f in entry.files if f.sha256 not in listed]
    ):
        source = here[file.sha256]
        if not source.is_file():
            _require_published(file, source, store)
        elif hash_file(source) != file.sha256:
            message = f"{source} is not the file that the manifest names."
            raise InputError("changed-archive", message, "Restore it, or add the build again.")
        else:
            yield _Upload(_place(file), source.read_bytes)
    if entry.sha256 in listed or not archive.is_file():
        return
    name = _place(entry)
    yield _Upload(
        name + attestations.SBOM,
        lambda: attestations.sbom_bytes(read_record(archive), entry.sha256),
        exact=False,
    )
    if statement := attestations.read_provenance(archive, entry.sha256):
        keys = options.authority.keys
        yield _Upload(name + attestations.PROVENANCE, lambda: statement, exact=False)
        if keys:
            envelope = json.dumps(trust.envelope(statement, keys)).encode() + b"\n"
            yield _Upload(name + attestations.SIGNED_PROVENANCE, lambda: envelope, exact=False)
    if options.symbols and symbols_of(archive).is_file():
        yield _Upload(symbols_of(Path(name)).as_posix(), symbols_of(archive).read_bytes)


def _require_published(file: File, source: Path, store: Store) -> None:
    stored = store.get(_place(file), MAX_BYTES)
    if stored and hashlib.sha256(stored.data).hexdigest() == file.sha256:
        return
    try:
        if is_absolute(file.url) and remote_size(file.url) == file.size:
            return
    except DownloadError:
        pass
    message = f"The manifest names {source}, which is neither there nor published."
    raise InputError.of([Problem("missing-archive", message, "Put it there, or revoke that build.")])


def _send(upload: _Upload, store: Store) -> bool:
    """Whether it had to be written."""
    data, wrote = upload.read(), False
    for _ in range(3):
        stored = store.get(upload.name, MAX_BYTES)
        # A server may keep the start of an upload that was cut off. No manifest can name that.
        if stored and not data.startswith(stored.data):
            if not upload.exact:
                return False
            message = f"{upload.name} is at {store.label} already, with other bytes."
            raise CheckFailed(
                "changed-archive", message, "Published files never change. Find out who wrote it."
            )
        if stored and len(stored.data) == len(data):
            return wrote
        wrote |= store.put(upload.name, data, over=stored.tag if stored else None)
    message = f"{upload.name} does not read back from {store.label} as it was written."
    raise DownloadError("store-failed", message, "Check that no cache answers for it, and publish again.")
