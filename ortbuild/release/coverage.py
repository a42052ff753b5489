"""Which releases of a host a manifest serves: its gaps, and the releases that a change would strand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ortbuild.recipe.tables import arch_row
from ortbuild.release.model import Entry, HostApp, Signed
from ortbuild.release.resolve import Query, api_shortfall, unmet
from ortbuild.release.versions import Key, Range, Scheme, parse_range


class Bound(NamedTuple):
    is_open: bool
    """True for the end of a range that has none, which so sorts last."""
    key: Key
    text: str


Span = tuple[Bound, Bound]


def gaps(manifest: Signed) -> list[str]:
    """Releases with no build, between or among those that a target has builds for."""
    revoked, found = manifest.revoked_ids, []
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in manifest.entries:
        groups[entry.host, _target(entry)].append(entry)
    for (name, target), entries in sorted(groups.items()):
        host = manifest.hosts[name]
        offered = [_span(parse_range(entry.versions, host.scheme)) for entry in entries]
        whole = (min(low for low, _ in offered), max(high for _, high in offered))
        served = _served((entry for entry in entries if entry.id not in revoked), host)
        found += [f"{name} {_text(span)} on {target}" for span in _without([whole], served)]
    for name, host in sorted(manifest.hosts.items()):
        stated = _merged(_span(parse_range(row.versions, host.scheme)) for row in host.api)
        offered = [
            _span(parse_range(each.versions, host.scheme)) for each in manifest.entries if each.host == name
        ]
        found += [f"{name} {_text(span)} on any platform" for span in _without(stated, offered)]
    return found


def lost(old: Signed, new: Signed) -> list[str]:
    """Releases that had a build on some kind of machine, and on the same machine now have none."""
    kinds: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    gone, revoked = old.revoked_ids, new.revoked_ids
    for entry in old.entries:
        if entry.id not in gone:
            kinds[entry.host, entry.requires.model_dump_json()].append(entry)
    found = set()
    for (name, _), entries in kinds.items():
        host = new.hosts.get(name, old.hosts[name])
        least = _least_machine(entries[0])
        fitting = (
            entry
            for entry in new.entries
            if entry.host == name
            and entry.id not in revoked
            and (entry.requires == entries[0].requires or not any(unmet(entry, each, []) for each in least))
        )
        scheme: Scheme = host.scheme if old.hosts[name].scheme == "numeric" else old.hosts[name].scheme
        had = _served(entries, old.hosts[name].model_copy(update={"scheme": scheme}))
        has = _served(fitting, host) if host.scheme == scheme else []
        found |= {f"{name} {_text(span)} on {_machine(entries[0])}" for span in _without(had, has)}
    return sorted(found)


def _target(entry: Entry) -> str:
    requires = entry.requires
    return " ".join([requires.platform, requires.arch, *["static"] * (requires.linkage == "static")])


def _machine(entry: Entry) -> str:
    requires = entry.requires
    floors = {"glibc": requires.glibc, "version": requires.os}
    return ", ".join(
        [_target(entry), *(f"{name} {at}" for name, at in floors.items() if at), *requires.features]
    )


def _least_machine(entry: Entry) -> list[Query]:
    """One for each architecture, with no more than the entry asks of it."""
    requires = entry.requires
    oldest = {
        name: _span(parse_range(span, "semver"))[0].text or "0" for name, span in requires.companions.items()
    }
    return [
        Query(
            entry.host,
            "",
            requires.platform,
            arch,
            features=(*requires.features, *["static"] * (requires.linkage == "static")),
            glibc=requires.glibc,
            os=requires.os,
            driver=requires.driver or "0",
            companions=oldest,
        )
        for arch in (
            sorted(arch_row(requires.arch).runs_on, reverse=True)
            if requires.arch == "universal"
            else [requires.arch]
        )
    ]


def _served(entries: Iterable[Entry], host: HostApp) -> list[Span]:
    spans: list[Span] = []
    for versions, *build in {
        (each.versions, each.api_version, each.snapshot, each.commit) for each in entries
    }:
        too_new = (row for row in host.api if api_shortfall(row, *build))  # type: ignore[arg-type]
        barred = [_span(parse_range(row.versions, host.scheme)) for row in too_new]
        spans += _without([_span(parse_range(versions, host.scheme))], barred)
    return _merged(spans)


def _span(span: Range) -> Span:
    texts = {part[0]: part.lstrip("<>=") for part in span.text.split(",")}
    return Bound(False, span.low, texts.get(">", "")), Bound(
        span.high is None, span.high or span.low, texts.get("<", "")
    )


def _before(one: Bound, other: Bound) -> bool:
    """Two spellings of one version are the same bound."""
    return not one.is_open and (other.is_open or one.key < other.key)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and not _before(merged[-1][1], low):
            merged[-1] = (merged[-1][0], max(merged[-1][1], high))
        else:
            merged.append((low, high))
    return merged


def _without(spans: Iterable[Span], taken: Iterable[Span]) -> Iterator[Span]:
    holes = _merged(taken)
    for low, high in spans:
        for start, end in holes:
            if _before(low, end) and _before(start, high):
                if _before(low, start):
                    yield low, start
                low = end
        if _before(low, high):
            yield low, high


def _text(span: Span) -> str:
    return (
        ",".join(sign + bound.text for sign, bound in zip((">=", "<"), span, strict=True) if bound.text)
        or "*"
    )
