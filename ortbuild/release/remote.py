"""Write a manifest to a store without losing the changes of concurrent publishers.

Some S3 servers let two conditional writes both succeed, and the slower can land after the faster writer has
read its manifest back and exited. So where a store can list files, each writer first uploads a draft of what
it is about to write. The last writer then finds the other drafts, merges them and writes again.

A server may also keep half of an upload. So each version is written to a backup first.

In a race, readers can briefly see a manifest that lacks an entry. If the last writer is stopped just then,
the entry comes back only with a publish within the hour that drafts last, or when its own job runs again.
"""

import hashlib
import json
import random
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ortbuild.release import trust
from ortbuild.release.added_again import EntryKey
from ortbuild.release.changes import Change, changes_between, refuse_loosening
from ortbuild.release.file import MANIFEST_LIMIT, parse_manifest, same_content, to_bytes
from ortbuild.release.merge import descends_from, merge, with_urls
from ortbuild.release.model import Manifest, Signed, added_after, timestamp
from ortbuild.release.succession import refuse_regressions
from ortbuild.stores.store import Listable, Store, Stored
from ortbuild.util.errors import CheckFailed, DownloadError, InputError, OrtbuildError
from ortbuild.util.reporter import Reporter

BACKUP_SUFFIX = ".backup"
_ATTEMPTS = 60
_DRAFT_LIFETIME = timedelta(hours=1)


@dataclass(frozen=True)
class SigningOptions:
    keys: Sequence[Ed25519PrivateKey] = ()
    trusted: Sequence[Ed25519PublicKey] = ()
    """Other public keys that may have signed the published manifest."""
    adopt: bool = False
    """Whether to sign a published manifest that has no signature."""
    changes: dict[str, str | None] = field(default_factory=dict)
    """Keys of the manifest to overwrite: `expires`, or none."""

    @property
    def public_keys(self) -> list[Ed25519PublicKey]:
        return [*(key.public_key() for key in self.keys), *self.trusted]


def load_signing_options(
    keys: Sequence[str], trusted: Sequence[str] = (), *, adopt: bool = False, expires: str | None = None
) -> SigningOptions:
    """Load the keys that the flags of `ortbuild publish` name."""
    private = trust.load_private_keys(keys)
    changes = {"expires": trust.parse_expiry(expires, datetime.now(UTC))} if expires else {}
    return SigningOptions(private, trust.load_public_keys(trusted), adopt, changes)


class RemoteManifest:
    """One manifest in a store."""

    def __init__(
        self,
        store: Store,
        name: str,
        authority: SigningOptions,
        added_again: Mapping[EntryKey, str] = {},
        *,
        may_loosen: bool = False,
    ) -> None:
        self._added_again, self._may_loosen = added_again, may_loosen
        self._store, self._name, self._authority = store, name, authority
        self._label = f"{store.label}/{name}"
        self._drafts_folder = f".{name}.drafts"
        self._drafts: dict[str, Signed | None] = {}
        self._stored: Stored | None = None
        self._backup: Stored | None = None
        self._is_prepared = self._has_drafts = False
        self.manifest: Manifest | None = None
        self.is_from_backup = False
        self.has_repairs = False
        self.urls: Mapping[str, str | None] = {}
        """New ones for the files that are elsewhere, and None for a delta that is lost."""

    def read(self) -> None:
        # In this order, whoever publishes after the manifest is read also changes the backup's etag.
        self._backup = self._store.get(self._name + BACKUP_SUFFIX, MANIFEST_LIMIT)
        self._stored = self._store.get(self._name, MANIFEST_LIMIT)
        is_cut = self._stored is not None and _is_cut(self._stored)
        has_backup = _is_whole(self._backup)
        self.is_from_backup = has_backup and (is_cut or not self._stored)
        source = self._backup if self.is_from_backup else self._stored
        label = self._label + BACKUP_SUFFIX * self.is_from_backup
        if is_cut and not has_backup:
            raise _cannot_restore(self._label, "has no backup")
        self.manifest = parse_manifest(source.data, label) if source else None
        if self._backup and not (has_backup or _is_cut(self._backup)):
            message = f"{self._label}{BACKUP_SUFFIX} is not a manifest, and the backup has to go there."
            raise InputError("file-exists", message, "Move it elsewhere.")
        # ortbuild 0.1.0 writes no backup.
        serial = self._stored and re.search(rb'"serial": ?(\d{1,18})\D', self._stored.data)
        if self.is_from_backup and self.manifest and serial and int(serial[1]) > self.manifest.signed.serial:
            raise _cannot_restore(self._label, "is newer than its backup")
        if not self.manifest or not self._authority.public_keys:
            return
        if self.manifest.signatures:
            trust.verify(self.manifest, self._authority.public_keys, f"The published manifest {label}")
        elif not self._authority.adopt:
            message = f"The published manifest {label} is not signed, so anyone may have written it."
            raise CheckFailed("missing-signature", message, "Review it, then pass --adopt to sign it.")

    def prepare(self) -> None:
        """Before the first write of any file."""
        if not self._is_prepared:
            self._store.prepare_to_publish()
        self._is_prepared = True

    def changes_by(self, new: Manifest | None) -> list[Change]:
        changes = changes_between(self.manifest.signed if self.manifest else None, new.signed) if new else []
        if not self._may_loosen:
            refuse_loosening(changes)
        if self.manifest and self.is_from_backup:
            changes.insert(0, Change(f"restores serial {self.manifest.signed.serial} from its backup"))
        return changes

    def next_version(self, local: Manifest, *, first: bool = True) -> Manifest | None:
        """The manifest to write, or None if the store is up to date. Only a `first` write can correct."""
        old, keys = self.manifest, self._authority.keys
        if not keys and (local.signatures or (old and old.signatures)):
            return self._presigned(local, first)
        is_correction = bool(first and old and descends_from(local.signed, old.signed))
        merged = self._merged(old, local.signed, is_correction, first) if old else local.signed
        drafts = [draft for draft in self._drafts.values() if draft and draft.name == merged.name]
        for draft in drafts:
            # A draft older than the manifest may have an API version that has since been corrected.
            is_stale = old is not None and draft.serial < old.signed.serial
            merged = merge(merged, _with_hosts_of(draft, merged) if is_stale or is_correction else draft)
        merged = with_urls(merged, self.urls)
        if first:
            # `--expires never` leaves the key there, with no time.
            never = not merged.expires and "expires" in merged.model_fields_set
            latest = (
                None if never else max(filter(None, (merged.expires, local.signed.expires)), default=None)
            )
            expiry = {"expires": latest} if latest else {}
            merged = merged.model_copy(update=expiry | self._authority.changes)
        if merged.expires and merged.expires <= timestamp(datetime.now(UTC)):
            message = f"The manifest expired at {merged.expires}."
            raise InputError("expired-manifest", message, "Pass --expires.")
        draft_serial = max((draft.serial for draft in drafts), default=0)
        is_current = old and same_content(old.signed, merged) and old.signed.serial >= draft_serial
        if old and is_current and self._has_every_signature(old):
            return None
        serial = max(draft_serial + 1, local.signed.serial, old.signed.serial + 1 if old else 1)
        unsigned = {"signatures": [], "signed": merged.model_copy(update={"serial": serial})}
        return trust.sign((old or local).model_copy(update=unsigned), keys)

    def _merged(self, old: Manifest, local: Signed, is_correction: bool, first: bool) -> Signed:
        merged = merge(old.signed, local, is_correction=is_correction, added_again=self._added_again)
        if not first:
            return merged
        refuse_regressions(merged.model_copy(update={"entries": old.signed.entries}), local.entries)
        # One that brings nothing, and no rollback, renewal, key or repair, is published for its builds.
        has_purpose = local.revoked or self._authority.changes or not self._has_every_signature(old)
        has_purpose = has_purpose or self.has_repairs or self.is_from_backup
        if has_purpose or not same_content(with_urls(merged, self.urls), with_urls(old.signed, self.urls)):
            return merged
        now = added_after(merged.entries)
        return merge(merged, local, added_again={entry.key: now for entry in local.entries})

    def _has_every_signature(self, manifest: Manifest) -> bool:
        keys = [key.public_key() for key in self._authority.keys]
        return len(trust.signers(manifest, keys)) == len(keys)

    def commit(self, local: Manifest, reporter: Reporter) -> list[Change] | None:
        """Write until the stored manifest includes `local` and every draft. None if it wrote nothing."""
        written: list[Change] | None = None
        restored: list[Change] = []
        for attempt in range(_ATTEMPTS):
            self.read()
            self._read_drafts()
            new = self.next_version(local, first=written is None)
            changes = self.changes_by(new)
            if self.is_from_backup and self._backup:
                self.has_repairs, restored = True, changes[:1]
                is_written = self._replace(self._backup.data)
            elif new:
                if is_written := self._write(to_bytes(new)):
                    written = changes if written is None else written
            else:
                assert self._stored
                if is_written := self._back_up(self._stored.data):
                    return restored + (written or []) if restored else written
            if not is_written:
                reporter.note("Another publisher changed the manifest; merging again")
                time.sleep(random.uniform(0, min(0.1 * 2**attempt, 5)))
        message = f"{self._label} still did not read back as written after {_ATTEMPTS} attempts."
        raise DownloadError("store-failed", message, "Check for a stale proxy cache, and publish again.")

    def _write(self, data: bytes) -> bool:
        if not self._back_up(data):
            return False
        if isinstance(self._store, Listable) and self._has_drafts:
            self._store.put(f"{self._drafts_folder}/{hashlib.sha256(data).hexdigest()}.json", data, etag=None)
        return self._replace(data)

    def _replace(self, data: bytes) -> bool:
        self.prepare()
        return self._store.put(self._name, data, etag=_etag(self._stored), mutable=True)

    def _back_up(self, data: bytes) -> bool:
        if self._backup and self._backup.data == data:
            return True
        self.prepare()
        return self._store.put(self._name + BACKUP_SUFFIX, data, etag=_etag(self._backup), mutable=True)

    def _read_drafts(self) -> None:
        if not isinstance(self._store, Listable):
            return
        listing = self._store.list(self._drafts_folder)
        self._has_drafts = listing is not None
        for name, modified in (listing or {}).items():
            if modified < datetime.now(UTC) - _DRAFT_LIFETIME:
                with suppress(OrtbuildError):  # A publisher may not have permission to delete.
                    self._store.delete(name)
            elif name not in self._drafts and (stored := self._store.get(name, MANIFEST_LIMIT)):
                self._drafts[name] = None
                with suppress(InputError):
                    draft = parse_manifest(stored.data, name)
                    if not self._authority.public_keys or trust.signers(draft, self._authority.public_keys):
                        self._drafts[name] = draft.signed

    def _presigned(self, local: Manifest, first: bool) -> Manifest | None:
        """Without a key, a signed manifest can only be uploaded unchanged."""
        old = self.manifest
        if not same_content(with_urls(local.signed, self.urls), local.signed):
            local = with_void_signature(local)
        merged = with_urls(self._merged(old, local.signed, False, first), self.urls) if old else None
        if old and merged and same_content(merged, old.signed) and not self._authority.changes:
            is_identical = (local.signed.serial, local.signatures) == (old.signed.serial, old.signatures)
            if not any(local.signatures) or is_identical or local.signed.serial < old.signed.serial:
                return None
        is_successor = (
            not old or same_content(local.signed, old.signed) or descends_from(local.signed, old.signed)
        )
        if any(local.signatures) and is_successor and not self._authority.changes:
            return local
        raise InputError(
            "key-needed",
            f"Publishing would change what is signed at {self._label}, or in this manifest.",
            "Pass --key. Or add to a fresh copy of the published manifest, and sign that.",
        )


def with_void_signature(manifest: Manifest) -> Manifest:
    """For content that has changed. An empty signature remains, so that it is not uploaded unsigned."""
    return manifest.model_copy(update={"signatures": [{}] if manifest.signatures else []})


def _cannot_restore(label: str, why: str) -> InputError:
    message = f"The published manifest {label} is cut short or damaged, and {why}."
    advice = "Put a whole copy there. Or delete it, and publish one that has every entry and revocation."
    return InputError("bad-manifest", message, advice)


def _is_whole(stored: Stored | None) -> bool:
    with suppress(ValueError, RecursionError, TypeError):
        return stored is not None and "signed" in json.loads(stored.data)
    return False


def _is_cut(stored: Stored) -> bool:
    try:
        json.loads(stored.data)
    except (ValueError, RecursionError):
        return stored.data[:1] in (b"", b"{", b"\0")
    return False


def _etag(stored: Stored | None) -> str | None:
    return stored.etag if stored else None


def _with_hosts_of(draft: Signed, source: Signed) -> Signed:
    return draft.model_copy(update={"hosts": draft.hosts | source.hosts})
