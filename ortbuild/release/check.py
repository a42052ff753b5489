"""The checks of `ortbuild manifest check`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from itertools import islice
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from ortbuild.checks.result import Check
from ortbuild.release import coverage, trust
from ortbuild.release.file import is_absolute, locate, same_content
from ortbuild.release.merge import merge
from ortbuild.release.model import Entry, File, Manifest, Signed, timestamp
from ortbuild.release.overlaps import RangeIndex
from ortbuild.release.succession import RivalGroups, describe_regression
from ortbuild.util.download import remote_size
from ortbuild.util.errors import InputError, OrtbuildError, summarize
from ortbuild.util.files import hash_file
from ortbuild.util.urls import is_web, redact

_CONNECTIONS = 8
_ERRORS_SHOWN = 10


def check_manifest(
    manifest: Manifest,
    location: str,
    now: datetime,
    *,
    keys: Sequence[Ed25519PublicKey] = (),
    previous: Manifest | None = None,
    offline: bool = False,
    fallbacks: Sequence[str] = (),
) -> list[Check]:
    """Files that are not beside `location` are looked for beside each of `fallbacks`.

    \f
    - `signature`: a `--key` has signed it.
    - `expiry`: it has not expired.
    - `gaps`: every release within those offered for a platform, architecture and linkage has a build there,
      and each `api` row has an entry.
    - `overlaps`: no two builds with equal requirements, providers and API version share a release, unless the
      later was added with `--supersede` or is of the same variant and range.
    - `features`: each entry requires its opt-in features, and none replaces a build that was reduced for
      other models.
    - `files`: each file of a build that is not revoked is there with its size, and a local one with its hash.
    - `previous`: since `--previous`, no release has lost its runtime, no revocation is gone, the name is the
      same, and any change has raised the serial.
    """
    signed = manifest.signed
    expired = signed.expires and signed.expires <= timestamp(now)
    validity = f"it is valid until {signed.expires}" if signed.expires else "it never expires"
    gaps = [f"no build for {gap}" for gap in coverage.gaps(signed)]
    return [
        _check_signature(manifest, keys),
        _result("expiry", [f"it expired at {signed.expires}"] if expired else [], validity),
        _result("gaps", gaps, "every release in range has a build"),
        _result("overlaps", _overlaps(signed), "no choice depends on the order of unrelated entries"),
        _result("features", _surprises(signed), "no host gets a build that does less than it expects"),
        _check_files(signed, [location, *fallbacks], offline),
        _check_previous(previous, manifest, location),
    ]


def _result(name: str, errors: Iterable[str], passed_detail: str) -> Check:
    """The rest are not even counted, as each pair of entries may give one."""
    if not (first := list(islice(errors, _ERRORS_SHOWN + 1))):
        return Check(name, "passed", passed_detail)
    return Check(
        name, "failed", "; ".join([*first[:_ERRORS_SHOWN], *["and more"] * (len(first) > _ERRORS_SHOWN)])
    )


def _check_signature(manifest: Manifest, keys: Sequence[Ed25519PublicKey]) -> Check:
    if not keys:
        return Check("signature", "unverified", "pass --key")
    try:
        signers = trust.verify(manifest, keys, "it")
    except OrtbuildError as error:
        return Check("signature", "failed", str(error).rstrip("."))
    return Check("signature", "passed", f"by {summarize(name[:16] for name in sorted(signers))}")


def _overlaps(manifest: Signed) -> Iterator[str]:
    """Find entries that only their order separates. One of the same variant and range is just an update."""
    groups: dict[tuple[object, ...], dict[tuple[str, str], Entry]] = defaultdict(dict)
    revoked = manifest.revoked_ids
    for entry in manifest.entries:
        if entry.id not in revoked:
            key = (entry.host, entry.requires.model_dump_json(), *sorted(entry.eps), entry.api_version)
            groups[key].pop((entry.variant, entry.versions), None)
            groups[key][entry.variant, entry.versions] = entry
    for group in (list(each.values()) for each in groups.values() if len(each) > 1):
        index = RangeIndex(group, manifest.hosts[group[0].host].scheme)
        for position, later in enumerate(group):
            for earlier in () if later.supersedes else index.select(index.overlapping(later)[:position]):
                yield (
                    f"{later.label} for {later.host} {later.versions} wins over {earlier.label} for "
                    f"{earlier.versions} only because it was added later (pass --supersede if intended)"
                )


def _surprises(manifest: Signed) -> Iterator[str]:
    revoked, groups = manifest.revoked_ids, RivalGroups(manifest)
    for entry in manifest.entries:
        if entry.id in revoked:
            continue
        if unrequired := [name for name in entry.opt_in_features if name not in entry.requires.features]:
            yield f"{entry.label} goes to hosts that never ask for {summarize(unrequired)}: add it again"
        if entry.operators:
            rivals = groups.of(entry)
            yield from (
                describe_regression(entry, later) for later in rivals.select(rivals.for_other_models(entry))
            )


def find_bases(files: Sequence[File], bases: Sequence[str]) -> list[str]:
    """For each file, the first of a redirected manifest's bases that has it, or else the first."""
    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        return list(pool.map(lambda file: _search(file, bases, is_absolute(file.url))[0], files))


def _search(file: File, bases: Sequence[str], offline: bool) -> tuple[str, str | None]:
    """The base that has the file, or else the first, and what is wrong with the file there."""
    errors = []
    for base in bases[:1] if is_absolute(file.url) else bases:
        errors.append(_check_file(file, base, offline))
        if not errors[-1]:
            return base, errors[-1]
    return bases[0], errors[0]


def _check_file(file: File, base: str, offline: bool) -> str | None:
    """Describe what is wrong with a file: empty if nothing is, and None if it was not checked."""
    try:
        source = locate(file.url, base)
        if isinstance(source, str) and offline:
            return None
        size = remote_size(source) if isinstance(source, str) else source.stat().st_size
    except (OrtbuildError, OSError) as error:
        return f"{redact(file.url)}: {getattr(error, 'strerror', None) or str(error).rstrip('.')}"
    if size not in (None, file.size):
        return f"{redact(file.url)} has {size:,} bytes, not {file.size:,}"
    differs = isinstance(source, Path) and hash_file(source) != file.sha256
    return f"{file.url} has a different sha256" if differs else ""


def _check_files(manifest: Signed, bases: Sequence[str], offline: bool) -> Check:
    revoked = manifest.revoked_ids
    live = (entry for entry in manifest.entries if entry.id not in revoked)
    files = {(file.url, file.sha256): file for entry in live for file in entry.files}.values()

    with ThreadPoolExecutor(_CONNECTIONS) as pool:
        errors = list(pool.map(lambda file: _search(file, bases, offline)[1], files))
    if None in errors and not any(errors):
        return Check("files", "unverified", f"{errors.count(None)} are on the web, and this check is offline")
    return _result("files", filter(None, errors), f"all {len(files)} are present")


def _check_previous(previous: Manifest | None, manifest: Manifest, location: str) -> Check:
    """An unsigned file with an old serial reaches clients only through the merge of `publish`."""
    if not previous:
        return Check("previous", "unverified", "pass --previous")
    old, new, detail = previous.signed, manifest.signed, "no release loses its runtime"
    if new.name == old.name and new.serial <= old.serial and not (manifest.signatures or is_web(location)):
        try:
            new = merge(old, new).model_copy(update={"serial": old.serial + 1})
        except InputError as error:
            return Check("previous", "failed", str(error).rstrip("."))
        detail += " when `publish` merges the two"
    return _result("previous", _regressions(old, new), detail)


def _regressions(old: Signed, new: Signed) -> Iterator[str]:
    if old.name != new.name:
        yield f"its name is {new.name}, and the previous one is named {old.name}"
    if new.serial <= old.serial and not same_content(old, new):
        yield f"its serial is {new.serial}, and the previous one has {old.serial}"
    for build_id in sorted(old.revoked_ids - new.revoked_ids):
        yield f"the build {build_id[:12]} is no longer revoked"
    yield from (f"{each} loses its runtime" for each in coverage.lost_releases(old, new))
