"""Which host releases a manifest covers: its gaps, and the releases that a change leaves with no build."""

import functools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from ortbuild.recipe.tables import arch_row
from ortbuild.release.model import Entry, HostApp, Signed
from ortbuild.release.resolve import Query, unmet_requirement
from ortbuild.release.versions import Key, Scheme, parse_range


class Bound(NamedTuple):
    is_open: bool
    """True if the range has no upper bound. It is the first field, so that such a bound sorts last."""
    key: Key
    text: str


Span = tuple[Bound, Bound]


class _Coverage:
    """The releases of one host that entries serve, given its API rows."""

    def __init__(self, host: HostApp) -> None:
        self.scheme = host.scheme
        rows: dict[int, dict[str | None, list[Span]]] = defaultdict(lambda: defaultdict(list))
        for row in host.api:
            rows[row.api_version][row.commit].append(_span(row.versions, host.scheme))
        self._rows = {api: {c: _merged(spans) for c, spans in each.items()} for api, each in rows.items()}
        self._above = functools.cache(self._releases_above)
        self._contested = functools.cache(self._releases_with_two_commits)

    def of(self, entries: Iterable[Entry]) -> list[Span]:
        by_guarantee: dict[int, list[Span]] = defaultdict(list)
        by_commit: dict[tuple[int, str], list[Span]] = defaultdict(list)
        for entry in entries:
            span = _span(entry.versions, self.scheme)
            by_guarantee[entry.api_version - entry.snapshot].append(span)
            if entry.snapshot and entry.commit:
                by_commit[entry.api_version, entry.commit].append(span)
        found = [span for api, spans in by_guarantee.items() for span in _subtract(spans, self._above(api))]
        # A snapshot also serves the releases that were compiled against its commit, and no other.
        for (api, commit), spans in by_commit.items():
            others = _merged(_subtract(spans, self._rows.get(api, {}).get(commit, [])))
            found += _subtract(_subtract(_subtract(spans, others), self._contested(api)), self._above(api))
        return _merged(found)

    def _releases_above(self, api: int) -> list[Span]:
        higher = (by_commit for version, by_commit in self._rows.items() if version > api)
        return _merged(span for by_commit in higher for spans in by_commit.values() for span in spans)

    def _releases_with_two_commits(self, api: int) -> list[Span]:
        spans = sorted(span for spans in self._rows.get(api, {}).values() for span in spans)
        reached = accumulate((high for _, high in spans), max)
        pairs = zip(spans[1:], reached, strict=False)
        return _merged((low, min(high, end)) for (low, high), end in pairs if _before(low, end))


def gaps(manifest: Signed) -> list[str]:
    """Host releases with no usable build, within the range that a platform has builds for."""
    revoked, found = manifest.revoked_ids, []
    hosts = {name: _Coverage(host) for name, host in manifest.hosts.items()}
    groups: dict[tuple[str, str], list[Entry]] = defaultdict(list)
    by_host: dict[str, list[Span]] = defaultdict(list)
    for entry in (entry for entry in manifest.entries if not entry.is_add_on):
        groups[entry.host, _target_label(entry)].append(entry)
    for (name, target), entries in sorted(groups.items()):
        offered = [_span(entry.versions, hosts[name].scheme) for entry in entries]
        by_host[name] += offered
        whole = (min(low for low, _ in offered), max(high for _, high in offered))
        covered = hosts[name].of(entry for entry in entries if entry.id not in revoked)
        found += [f"{name} {_format_span(span)} on {target}" for span in _subtract([whole], covered)]
    for name, host in sorted(manifest.hosts.items()):
        declared = (_span(row.versions, host.scheme) for row in host.api)
        missing = _subtract(declared, _merged(by_host[name]))
        found += [f"{name} {_format_span(span)} on any platform" for span in missing]
    return found


def lost_releases(old: Signed, new: Signed) -> list[str]:
    """Releases that had a build on some kind of machine, and on the same machine now have none."""
    new_groups, found = _by_requirements(new), set()
    for name, groups in _by_requirements(old).items():
        old_host, host = old.hosts[name], new.hosts.get(name, old.hosts[name])
        scheme: Scheme = host.scheme if old_host.scheme == "numeric" else old_host.scheme
        before, after = _Coverage(old_host.model_copy(update={"scheme": scheme})), _Coverage(host)
        successors = new_groups[name] if host.scheme == scheme else {}
        for requires, entries in groups.items():
            lost = _subtract(before.of(entries), after.of(successors.get(requires, ())))
            # Only what the same requirements no longer cover is looked for among all other entries.
            if lost:
                lost = _subtract(lost, after.of(_serving(successors.values(), entries[0])))
            found |= {f"{name} {_format_span(span)} on {_machine_label(entries[0])}" for span in lost}
    return sorted(found)


def _by_requirements(manifest: Signed) -> dict[str, dict[str, list[Entry]]]:
    groups: dict[str, dict[str, list[Entry]]] = defaultdict(lambda: defaultdict(list))
    revoked = manifest.revoked_ids
    for entry in manifest.entries:
        if entry.id not in revoked and not entry.is_add_on:
            groups[entry.host][entry.requires.model_dump_json()].append(entry)
    return groups


def _serving(groups: Iterable[list[Entry]], old: Entry) -> Iterator[Entry]:
    """The entries that a machine gets which only just meets the requirements of `old`."""
    queries = _minimal_queries(old)
    for entries in groups:
        yield from (e for e in entries if not any(unmet_requirement(e, query, []) for query in queries))


def _target_label(entry: Entry) -> str:
    requires = entry.requires
    return f"{requires.platform} {requires.arch}{' static' if requires.linkage == 'static' else ''}"


def _machine_label(entry: Entry) -> str:
    requires = entry.requires
    minimums = {"glibc": requires.glibc, "version": requires.os}
    versions = [f"{name} {version}" for name, version in minimums.items() if version]
    versions += ["+".join(extensions) for extensions in requires.cpu.values()]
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
            cpu=frozenset(requires.cpu.get(arch, ())),
            driver=requires.driver or "0",
            companions=oldest,
        )
        for arch in arches
    ]


@functools.cache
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


def _subtract(spans: Iterable[Span], holes: Sequence[Span]) -> list[Span]:
    """`holes` must be merged."""
    left = []
    for low, high in _merged(spans):
        at = bisect_right(holes, low[:2], key=lambda hole: hole[1][:2])
        while at < len(holes) and _before(holes[at][0], high):
            if _before(low, holes[at][0]):
                left.append((low, holes[at][0]))
            low, at = holes[at][1], at + 1
        if _before(low, high):
            left.append((low, high))
    return left


def _format_span(span: Span) -> str:
    clauses = (operator + bound.text for operator, bound in zip((">=", "<"), span, strict=True) if bound.text)
    return ",".join(clauses) or "*"
