"""Merge two versions of a manifest, keeping every entry and revocation."""

from collections.abc import Sequence

from ortbuild.release.hosts import with_api_rows, with_scheme
from ortbuild.release.model import Delta, Entry, Signed
from ortbuild.util.errors import InputError


def descends_from(one: Signed, other: Signed) -> bool:
    """Whether `one` looks like a later revision of `other`: a higher serial, with nothing removed."""
    has_all = {e.key for e in other.entries} <= {e.key for e in one.entries}
    return one.serial > other.serial and has_all and other.revoked_ids <= one.revoked_ids


def merge(base: Signed, other: Signed, *, is_correction: bool = False) -> Signed:
    """On a conflict, `base` and the higher API version win, unless `other` is a correction."""
    if base.name != other.name:
        message = f"The published manifest is named {base.name}, and this one {other.name}."
        advice = f"Publish it elsewhere, or add to it with `--name {base.name}`."
        raise InputError("other-manifest", message, advice)
    hosts = dict(base.hosts)
    for name, host in other.hosts.items():
        current = with_scheme(name, hosts.get(name, host), host)
        hosts[name] = with_api_rows(current, host.api, may_lower=is_correction)
    entries = {entry.key: entry for entry in base.entries}
    published = {entry.id: entry for entry in base.entries}
    for entry in other.entries:
        if (first := published.get(entry.id, entry)).sha256 != entry.sha256:
            message = f"The build {entry.label} is published with sha256 {first.sha256}, not {entry.sha256}."
            raise InputError("changed-archive", message, "Use the archive that was published first.")
        old = entries.get(entry.key)
        kept = old if old and not is_correction else entry.model_copy(update={"url": first.url})
        entries[entry.key] = with_deltas(kept, [*(old.deltas if old else ()), *entry.deltas])
    changes: dict[str, object] = {"hosts": hosts, "entries": list(entries.values())}
    if revoked := {each.id: each for each in (*base.revoked, *other.revoked)}:
        changes["revoked"] = list((revoked | {each.id: each for each in base.revoked}).values())
    return base.model_copy(update=changes)


def with_deltas(entry: Entry, deltas: Sequence[Delta]) -> Entry:
    """Set the entry's deltas, keeping the first for each base build."""
    by_base: dict[str, Delta] = {}
    for delta in deltas:
        by_base.setdefault(delta.base, delta)
    return entry.model_copy(update={"deltas": list(by_base.values())}) if by_base else entry
