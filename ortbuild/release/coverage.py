"""Which host releases a manifest covers: its gaps, and the releases that a change leaves with no build."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ortbuild.recipe.tables import arch_row
from ortbuild.release.model import Entry, HostApp, Signed
from ortbuild.release.resolve import Query, api_shortfall, unmet_requirement
from ortbuild.release.versions import Key, Scheme, parse_range


class Bound(NamedTuple):
    is_open: bool
    """True if the range has no upper bound. It is the first field, so that such a bound sorts last."""
    key: Key
    text: str


Span = tuple[Bound, Bound]


def gaps(manifest: Signed) -> list[str]:
    """Host releases with no usable build, within the range that a platform has builds for."""
    revoked, found = manifest.revoked_ids, []
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    for entry in manifest.entries:
        groups[entry.host, _target_label(entry)].append(entry)
    for (name, target), entries in sorted(groups.items()):
        host = manifest.hosts[name]
        offered = [_span(entry.versions, host.scheme) for entry in entries]
        whole = (min(low for low, _ in offered), max(high for _, high in offered))
        covered = _covered((entry for entry in entries if entry.id not in revoked), host)
        found += [f"{name} {_format_span(span)} on {target}" for span in _subtract([whole], covered)]
    for name, host in sorted(manifest.hosts.items()):
        declared = _merged(_span(row.versions, host.scheme) for row in host.api)
        offered = [_span(entry.versions, host.scheme) for entry in manifest.entries if entry.host == name]
        found += [f"{name} {_format_span(span)} on any platform" for span in _subtract(declared, offered)]
    return found


def lost_releases(old: Signed, new: Signed) -> list[str]:
    """Releases that had a build on some kind of machine, and on the same machine now have none."""
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    old_revoked, revoked = old.revoked_ids, new.revoked_ids
    for entry in old.entries:
        if entry.id not in old_revoked:
            groups[entry.host, entry.requires.model_dump_json()].append(entry)
    found = set()
    for (name, _), entries in groups.items():
        host = new.hosts.get(name, old.hosts[name])
        queries = _minimal_queries(entries[0])
        matching = (
            entry
            for entry in new.entries
            if entry.host == name
            and entry.id not in revoked
            and (
                entry.requires == entries[0].requires
                or not any(unmet_requirement(entry, query, []) for query in queries)
            )
        )
        scheme: Scheme = host.scheme if old.hosts[name].scheme == "numeric" else old.hosts[name].scheme
        before = _covered(entries, old.hosts[name].model_copy(update={"scheme": scheme}))
        after = _covered(matching, host) if host.scheme == scheme else []
        machine = _machine_label(entries[0])
        found |= {f"{name} {_format_span(span)} on {machine}" for span in _subtract(before, after)}
    return sorted(found)


def _target_label(entry: Entry) -> str:
    requires = entry.requires
    return f"{requires.platform} {requires.arch}{' static' if requires.linkage == 'static' else ''}"


def _machine_label(entry: Entry) -> str:
    requires = entry.requires
    minimums = {"glibc": requires.glibc, "version": requires.os}
    versions = [f"{name} {version}" for name, version in minimums.items() if version]
    return ", ".join([_target_label(entry), *versions, *requires.features])


def _minimal_queries(entry: Entry) -> list[Query]:
    """For each architecture, a query from a machine that only just meets the entry's requirements."""
    requires = entry.requires
    oldest = {name: _span(text, "semver")[0].text or "0" for name, text in requires.companions.items()}
    features = (*requires.features, "static") if requires.linkage == "static" else tuple(requires.features)
    arches = arch_row(requires.arch).runs_on if requires.arch == "universal" else [requires.arch]
    return [
        Query(
            entry.host,
            "",
            requires.platform,
            arch,
            features=features,
            model_set=requires.model_set,
            glibc=requires.glibc,
            os=requires.os,
            driver=requires.driver or "0",
            companions=oldest,
        )
        for arch in arches
    ]


def _covered(entries: Iterable[Entry], host: HostApp) -> list[Span]:
    spans: list[Span] = []
    builds = {(entry.versions, entry.api_version, entry.snapshot, entry.commit) for entry in entries}
    for versions, api_version, snapshot, commit in builds:
        too_new = (row for row in host.api if api_shortfall(row, api_version, snapshot, commit))
        spans += _subtract([_span(versions, host.scheme)], (_span(r.versions, host.scheme) for r in too_new))
    return _merged(spans)


def _span(versions: str, scheme: Scheme) -> Span:
    span = parse_range(versions, scheme)
    texts = {part[0]: part.lstrip("<>=") for part in span.text.split(",")}
    low = Bound(False, span.low, texts.get(">", ""))
    return low, Bound(span.high is None, span.high or span.low, texts.get("<", ""))


def _before(one: Bound, other: Bound) -> bool:
    """Compare by key alone, as two spellings of one version are the same bound."""
    return not one.is_open and (other.is_open or one.key < other.key)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for low, high in sorted(spans):
        if merged and not _before(merged[-1][1], low):
            merged[-1] = (merged[-1][0], max(merged[-1][1], high))
        else:
            merged.append((low, high))
    return merged


def _subtract(spans: Iterable[Span], removed: Iterable[Span]) -> Iterator[Span]:
    holes = _merged(removed)
    for low, high in spans:
        for start, end in holes:
            if _before(low, end) and _before(start, high):
                if _before(low, start):
                    yield low, start
                low = end
        if _before(low, high):
            yield low, high


def _format_span(span: Span) -> str:
    clauses = (operator + bound.text for operator, bound in zip((">=", "<"), span, strict=True) if bound.text)
    return ",".join(clauses) or "*"
