"""The checks of `ortbuild manifest check`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ortbuild.checks.result import Check
from ortbuild.release import coverage, trust
from ortbuild.release.file import locate, same
from ortbuild.release.model import Entry, File, Manifest, Signed, timestamp
from ortbuild.release.versions import parse_range
from ortbuild.util.download import remote_size
from ortbuild.util.errors import OrtbuildError, some
from ortbuild.util.files import hash_file
from ortbuild.util.urls import redact

_CONNECTIONS = 8


def check_manifest(
    manifest: Manifest,
    location: str,
    now: datetime,
    *,
    keys: Sequence[Ed25519PublicKey] = (),
    previous: Manifest | None = None,
    offline: bool = False,
) -> list[Check]:
    signed = manifest.signed
    expired = bool(signed.expires and signed.expires <= timestamp(now))
    lasting = f"it lasts until {signed.expires}" if signed.expires else "it has none"
    return [
        _signature(manifest, keys),
        _verdict("expiry", [f"it expired at {signed.expires}"] * expired, lasting),
        _verdict(
            "gaps",
            [f"no build for {gap}" for gap in coverage.gaps(signed)],
            "every release in range has a build",
        ),
        _verdict("overlaps", list(_ties(signed)), "no choice rests on the order of unrelated entries"),
        _files(signed, location, offline),
        _verdict("previous", list(_regressions(previous.signed, signed)), "no release loses its runtime")
        if previous
        else Check("previous", "unverified", "pass --previous"),
    ]


def _verdict(name: str, faults: Sequence[str], otherwise: str) -> Check:
    more = f"; and {len(faults) - 10:,} more" * (len(faults) > 10)
    return (
        Check(name, "failed", "; ".join(faults[:10]) + more) if faults else Check(name, "passed", otherwise)
    )


def _signature(manifest: Manifest, keys: Sequence[Ed25519PublicKey]) -> Check:
    if not keys:
        return Check("signature", "unverified", "pass --key")
    try:
        found = trust.verify(manifest, keys, "it")
    except OrtbuildError as error:
        return Check("signature", "failed", str(error).rstrip("."))
    return Check("signature", "passed", f"by {some(name[:16] for name in sorted(found))}")


def _ties(manifest: Signed) -> Iterator[str]:
    """A later build of the same variant for the same range is plainly its update."""
    alike: dict[tuple[object, ...], dict[tuple[str, str], Entry]] = defaultdict(dict)
    revoked = manifest.revoked_ids
    for entry in manifest.entries:
        if entry.id not in revoked:
            needs = entry.requires.model_dump_json()
            alike[entry.host, needs, *sorted(entry.eps), entry.api_version][entry.variant, entry.versions] = (
                entry
            )
    places = {id(entry): at for at, entry in enumerate(manifest.entries)}
    for group in alike.values():
        scheme = manifest.hosts[next(iter(group.values())).host].scheme
        ranged = sorted(
            ((parse_range(e.versions, scheme), e) for e in group.values()), key=lambda pair: pair[0].low
        )
        for at, (span, one) in enumerate(ranged):
            for following in range(at + 1, len(ranged)):
                other_span, other = ranged[following]
                if other_span.low not in span:
                    break
                earlier, later = sorted((one, other), key=lambda entry: places[id(entry)])
                if one.id != other.id and not later.supersedes:
                    yield (
                        f"{later.label} for {later.host} {later.versions} wins over {earlier.label} for "
                        f"{earlier.versions} only by coming later (add it with --supersede if that is meant)"
                    )


def _files(manifest: Signed, location: str, offline: bool) -> Check:
    revoked = manifest.revoked_ids
    files = list(
        {(f.url, f.sha256): f for e in manifest.entries if e.id not in revoked for f in e.files}.values()
    )

    def fault(file: File) -> str | None:
        """Nothing for a file that is right, and None for one that was not looked at."""
        try:
            place = locate(file.url, location)
            if isinstance(place, str) and offline:
                return None
            size = remote_size(place) if isinstance(place, str) else place.stat().st_size
        except (OrtbuildError, OSError) as error:
            return f"{redact(file.url)}: {getattr(error, 'strerror', None) or str(error).rstrip('.')}"
        if size not in (None, file.size):
            return f"{redact(file.url)} has {size:,} bytes, not {file.size:,}"
        return f"{file.url} has other bytes" * (isinstance(place, Path) and hash_file(place) != file.sha256)

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        faults = list(pool.map(fault, files))
    if None in faults and not any(faults):
        return Check("files", "unverified", f"{faults.count(None)} are on the web, and this check is offline")
    return _verdict("files", list(filter(None, faults)), f"all {len(files)} are there")


def _regressions(old: Signed, new: Signed) -> Iterator[str]:
    if old.name != new.name:
        yield f"its name is {new.name}, and clients know it as {old.name}"
    if new.serial <= old.serial and not same(old, new):
        yield f"its serial is {new.serial}, and the previous one has {old.serial}"
    yield from (
        f"the build {each[:12]} is no longer revoked" for each in sorted(old.revoked_ids - new.revoked_ids)
    )
    yield from (f"{each} loses its runtime" for each in coverage.lost(old, new))
