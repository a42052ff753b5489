"""Sign a manifest file, and revoke builds in it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from ortbuild.archive.read import read_record
from ortbuild.release import coverage, trust
from ortbuild.release.file import locked, read_manifest, revised, write_manifest
from ortbuild.release.model import Manifest, Revocation, Signed
from ortbuild.util.errors import InputError

_SHORTEST_ID = 8


@dataclass(frozen=True)
class Revoked:
    ids: tuple[str, ...]
    changed: bool
    serial: int
    stranded: tuple[str, ...]
    """The releases that now have no build."""
    dropped_signatures: int


def sign_file(path: Path, keys: Sequence[Ed25519PrivateKey], changes: dict[str, str | None]) -> Manifest:
    """`changes` may hold a new `expires`."""
    read_manifest(path)  # A wrong path must leave no lock file.
    with locked(path):
        old = read_manifest(path)
        new = trust.sign(revised(old, old.signed.model_copy(update=changes)), keys)
        write_manifest(path, new)
    return new


def revoke(path: Path, builds: Sequence[str], reason: str | None) -> Revoked:
    """A build is an archive, an id, or the start of one."""
    read_manifest(path)
    with locked(path):
        old = read_manifest(path)
        ids = tuple(dict.fromkeys(_build_id(old.signed, build) for build in builds))
        why = {"reason": reason} if reason else {}
        added = [Revocation(id=each, **why) for each in ids if each not in old.signed.revoked_ids]
        new = revised(old, old.signed.model_copy(update={"revoked": [*old.signed.revoked, *added]}))
        if added:
            write_manifest(path, new)
    stranded = tuple(coverage.lost(old.signed, new.signed))
    return Revoked(ids, bool(added), new.signed.serial, stranded, len(old.signatures) - len(new.signatures))


def _build_id(manifest: Signed, build: str) -> str:
    start = read_record(Path(build)).id if Path(build).is_file() else build.strip().lower()
    start = named[1] if (named := re.search(r"-([0-9a-f]{12})(\.tar\.zst)?$", start)) else start
    if not re.fullmatch(rf"[0-9a-f]{{{_SHORTEST_ID},64}}", start):
        message = f"{build!r} is neither an archive nor a build id."
        raise InputError("usage", message, f"Give at least the id's first {_SHORTEST_ID} hex digits.")
    matches = {
        each for each in (*(e.id for e in manifest.entries), *manifest.revoked_ids) if each.startswith(start)
    }
    if len(matches) != 1:
        message = f"The manifest has {len(matches) or 'no'} builds whose id starts with {start}."
        advice = (
            "Give more of the id."
            if matches
            else "Check the id, and that this is the whole published manifest."
        )
        raise InputError("unknown-build", message, advice)
    return matches.pop()
