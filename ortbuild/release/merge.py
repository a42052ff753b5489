"""Merge two versions of a manifest, keeping every entry and revocation."""

from collections.abc import Mapping, Sequence

from ortbuild.release.added_again import EntryKey
from ortbuild.release.hosts import with_api_rows, with_scheme
from ortbuild.release.model import Delta, Entry, Signed
from ortbuild.release.succession import Rivals
from ortbuild.util.errors import InputError


def descends_from(one: Signed, other: Signed) -> bool:
    """Whether `one` looks like a later revision of `other`: a higher serial, with nothing removed."""
    has_all = {e.key for e in other.entries} <= {e.key for e in one.entries}
    return one.serial > other.serial and has_all and other.revoked_ids <= one.revoked_ids


def merge(
    base: Signed, other: Signed, *, is_correction: bool = False, added_again: Mapping[EntryKey, str] = {}
) -> Signed:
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
        kept = kept.model_copy(update={"added": old.added}) if old and old.added else kept
        entries[entry.key] = with_deltas(kept, [*(old.deltas if old else ()), *entry.deltas])
    changes: dict[str, object] = {"hosts": hosts, "entries": list(entries.values())}
    if revoked := {each.id: each for each in (*base.revoked, *other.revoked)}:
        changes["revoked"] = list((revoked | {each.id: each for each in base.revoked}).values())
    return _reordered(base.model_copy(update=changes), base, other, added_again)


def _reordered(merged: Signed, base: Signed, other: Signed, added_again: Mapping[EntryKey, str]) -> Signed:
    """Move an entry of `other` to the end if it was added again after those that replaced it, as in a revert.

    An old copy of a manifest has old times, and so reverts nothing.
    """
    rivals, published = Rivals(merged), {entry.key for entry in base.entries}
    entries = {entry.key: entry for entry in merged.entries}
    positions = {key: index for index, key in enumerate(entries)}
    local_positions = {entry.key: index for index, entry in enumerate(other.entries)}
    promoted, revoked = set(local_positions) - published, merged.revoked_ids
    for index, entry in enumerate(other.entries):
        added = max(entry.added or "", added_again.get(entry.key, ""))
        is_newer = added > (entries[entry.key].added or "")
        if entry.id in revoked or not (is_newer or promoted):
            continue
        winners = [
            entries[rival.key]
            for rival in rivals.of(entry)
            if positions[rival.key] > positions[entry.key] and local_positions.get(rival.key, -1) < index
        ]
        is_newest = is_newer and all(added > (winner.added or "") for winner in winners)
        # What has just gone to the end must not get ahead of an entry that follows it in `other`.
        if (winners and is_newest) or any(winner.key in promoted for winner in winners):
            moved = entries.pop(entry.key)
            entries[entry.key] = moved.model_copy(update={"added": added}) if is_newer else moved
            positions[entry.key] = len(positions) + index
            promoted.add(entry.key)
    return merged.model_copy(update={"entries": list(entries.values())})


def with_deltas(entry: Entry, deltas: Sequence[Delta]) -> Entry:
    """Set the entry's deltas, keeping the first for each base build."""
    by_base: dict[str, Delta] = {}
    for delta in deltas:
        by_base.setdefault(delta.base, delta)
    return entry.model_copy(update={"deltas": list(by_base.values())}) if by_base else entry
