"""Write a manifest to a store that others are writing to, losing nothing of theirs.

Some S3 servers let two conditional writes both succeed, and the slower can land after the faster writer has
read its own back and gone. So where a store can list files, each writer first leaves a draft of what it is
about to write. Whoever lands last then finds the others' drafts, and writes again with them.
"""

from __future__ import annotations

import hashlib
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from ortbuild.release import trust
from ortbuild.release.file import MANIFEST_LIMIT, parse_bytes, same, to_bytes
from ortbuild.release.merge import descends_from, merge
from ortbuild.release.model import Manifest, Signed, timestamp
from ortbuild.stores.store import Listable, Store
from ortbuild.util.errors import CheckFailed, DownloadError, InputError, OrtbuildError
from ortbuild.util.reporter import Reporter

_ATTEMPTS = 60
_DRAFT_LIFE = timedelta(hours=1)


@dataclass(frozen=True)
class Authority:
    keys: Sequence[Ed25519PrivateKey] = ()
    trusted: Sequence[Ed25519PublicKey] = ()
    """Further keys that may have signed what is published."""
    adopt: bool = False
    """Whether to sign a published manifest that has no signature."""
    changes: dict[str, str | None] = field(default_factory=dict)
    """May hold a new `expires`."""

    @property
    def public(self) -> list[Ed25519PublicKey]:
        return [*(key.public_key() for key in self.keys), *self.trusted]


def load_authority(
    keys: Sequence[str], trusted: Sequence[str] = (), *, adopt: bool = False, expires: str | None = None
) -> Authority:
    """From the flags of `ortbuild publish`."""
    private = {trust.key_id(key.public_key()): key for key in map(trust.load_private, keys)}
    changes = {"expires": trust.parse_expiry(expires, datetime.now(UTC))} if expires else {}
    return Authority(list(private.values()), list(map(trust.load_public, trusted)), adopt, changes)


class Remote:
    """One manifest in a store."""

    def __init__(self, store: Store, name: str, authority: Authority) -> None:
        self._store, self._name, self._authority = store, name, authority
        self._label = f"{store.label}/{name}"
        self._drafts: dict[str, Signed | None] = {}
        self._tag: str | None = None
        self.manifest: Manifest | None = None

    def read(self) -> None:
        stored = self._store.get(self._name, MANIFEST_LIMIT)
        self.manifest, self._tag = (
            (parse_bytes(stored.data, self._label), stored.tag) if stored else (None, None)
        )
        if not self.manifest or not self._authority.public:
            return
        if self.manifest.signatures:
            trust.verify(self.manifest, self._authority.public, f"The published manifest {self._label}")
        elif not self._authority.adopt:
            message = f"The published manifest {self._label} is not signed, so anyone may have written it."
            raise CheckFailed(
                "missing-signature", message, "Look it over, then pass --adopt to sign what it says."
            )

    def successor(self, local: Manifest, *, first: bool = True) -> Manifest | None:
        """What to write, or None if all is there. Only a `first` write corrects anything."""
        old, keys = self.manifest, self._authority.keys
        if not keys and (local.signatures or (old and old.signatures)):
            return self._as_signed(local)
        corrects = bool(first and old and descends_from(local.signed, old.signed))
        merged = merge(old.signed, local.signed, corrects=corrects) if old else local.signed
        drafts = [draft for draft in self._drafts.values() if draft and draft.name == merged.name]
        for draft in drafts:
            # One that the manifest has left behind may state an API version that was corrected since.
            is_past = old is not None and draft.serial < old.signed.serial
            merged = merge(merged, _without_rows(draft, merged) if is_past or corrects else draft)
        if first:
            latest = max(filter(None, (merged.expires, local.signed.expires)), default=None)
            merged = merged.model_copy(
                update=({"expires": latest} if latest else {}) | self._authority.changes
            )
        if merged.expires and merged.expires <= timestamp(datetime.now(UTC)):
            raise InputError(
                "expired-manifest", f"The manifest expired at {merged.expires}.", "Pass --expires."
            )
        floor = max((draft.serial for draft in drafts), default=0)
        is_there = old and same(old.signed, merged) and old.signed.serial >= floor
        if old and is_there and len(trust.signers(old, [key.public_key() for key in keys])) == len(keys):
            return None
        serial = max(floor + 1, local.signed.serial, old.signed.serial + 1 if old else 1)
        unsigned = {"signatures": [], "signed": merged.model_copy(update={"serial": serial})}
        return trust.sign((old or local).model_copy(update=unsigned), keys)

    def commit(self, local: Manifest, reporter: Reporter) -> bool:
        """Whether it had to write. It returns only once it has read back a manifest that lacks nothing."""
        has_written = False
        for attempt in range(_ATTEMPTS):
            self.read()
            self._read_drafts()
            if not (new := self.successor(local, first=not has_written)):
                return has_written
            data = to_bytes(new)
            if isinstance(self._store, Listable):
                self._store.put(f"{self._folder}/{hashlib.sha256(data).hexdigest()}.json", data, over=None)
            if self._store.put(self._name, data, over=self._tag, changes=True):
                has_written = True
            else:
                reporter.note("Another publisher came first; merging again")
                time.sleep(random.uniform(0, min(0.1 * 2**attempt, 5)))
        message = f"{self._label} was still not as written after {_ATTEMPTS} attempts."
        raise DownloadError("store-failed", message, "Check that no cache answers for it, and publish again.")

    @property
    def _folder(self) -> str:
        return f".{self._name}.drafts"

    def _read_drafts(self) -> None:
        if not isinstance(self._store, Listable):
            return
        for name, written in self._store.list(self._folder).items():
            if written < datetime.now(UTC) - _DRAFT_LIFE:
                with suppress(OrtbuildError):  # A publisher need not have the right to delete.
                    self._store.delete(name)
            elif name not in self._drafts and (stored := self._store.get(name, MANIFEST_LIMIT)):
                self._drafts[name] = None
                with suppress(InputError):
                    draft = parse_bytes(stored.data, name)
                    if not self._authority.public or trust.signers(draft, self._authority.public):
                        self._drafts[name] = draft.signed

    def _as_signed(self, local: Manifest) -> Manifest | None:
        """With no key, a signed manifest can only go up as it is."""
        old = self.manifest
        if old and same(merge(old.signed, local.signed), old.signed) and not self._authority.changes:
            is_newer = local.signatures and (local.signed.serial, local.signatures) != (
                old.signed.serial,
                old.signatures,
            )
            if not is_newer or local.signed.serial < old.signed.serial:
                return None
        follows = not old or same(local.signed, old.signed) or descends_from(local.signed, old.signed)
        if any(local.signatures) and follows and not self._authority.changes:
            return local
        raise InputError(
            "key-needed",
            f"Publishing would change what is signed at {self._label}, or in this manifest.",
            "Pass --key. Or add to a fresh copy of the published manifest, and sign that.",
        )


def _without_rows(draft: Signed, known: Signed) -> Signed:
    return draft.model_copy(update={"hosts": draft.hosts | known.hosts})
