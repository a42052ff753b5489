"""Join two states of one manifest, losing no entry and no revocation."""

from __future__ import annotations

from collections.abc import Sequence

from ortbuild.release.hosts import with_rows, with_scheme
from ortbuild.release.model import Delta, Entry, Signed
from ortbuild.util.errors import InputError


def descends_from(one: Signed, other: Signed) -> bool:
    """Whether `one` was made by changing `other`, as far as the two can tell."""
    has_all = {e.key for e in other.entries} <= {e.key for e in one.entries}
    return one.serial > other.serial and has_all and other.revoked_ids <= one.revoked_ids


def merge(base: Signed, other: Signed, *, corrects: bool = False) -> Signed:
    """Where both speak of one thing, `base` or the higher API version wins, unless `other` `corrects` it."""
    if base.name != other.name:
        raise InputError(
            "other-manifest",
            f"The published manifest is named {base.name}, and this one {other.name}.",
            f"Publish it elsewhere, or add to it with `--name {base.name}`.",
        )
    hosts = dict(base.hosts)
    for name, host in other.hosts.items():
        hosts[name] = with_rows(with_scheme(name, hosts.get(name, host), host), host.api, may_lower=corrects)
    entries = {entry.key: entry for entry in base.entries}
    known = {entry.id: entry for entry in base.entries}
    for entry in other.entries:
        if (first := known.get(entry.id, entry)).sha256 != entry.sha256:
            message = f"The build {entry.label} is published with sha256 {first.sha256}, not {entry.sha256}."
            raise InputError("changed-archive", message, "Use the archive that was published first.")
        old = entries.get(entry.key)
        kept = old if old and not corrects else entry.model_copy(update={"url": first.url})
        entries[entry.key] = with_deltas(kept, [*(old.deltas if old else ()), *entry.deltas])
    changes: dict[str, object] = {"hosts": hosts, "entries": list(entries.values())}
    if revoked := {each.id: each for each in (*base.revoked, *other.revoked)}:
        changes["revoked"] = list((revoked | {each.id: each for each in base.revoked}).values())
    return base.model_copy(update=changes)


def with_deltas(entry: Entry, deltas: Sequence[Delta]) -> Entry:
    """The first from each older build."""
    by_base: dict[str, Delta] = {}
    for delta in deltas:
        by_base.setdefault(delta.base, delta)
    return entry.model_copy(update={"deltas": list(by_base.values())}) if by_base else entry
