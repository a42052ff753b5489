"""Choose the builds that one release of a host can load. docs/reference/formats.md has these rules."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ortbuild.recipe import cuda
from ortbuild.release.model import BINDING_FEATURES, Entry, HostApi, Signed, timestamp
from ortbuild.release.versions import parse_range, parse_version, release_numbers
from ortbuild.util.errors import CheckFailed, InputError, Problem, nearest

NOT_INSTALLED = "0"
"""The version of a component that a machine lacks. It is below every minimum."""
_REJECTIONS_SHOWN = 10


@dataclass(frozen=True)
class Query:
    host: str
    version: str
    platform: str
    arch: str
    eps: tuple[str, ...] = ()
    """In order of preference. The CPU always comes last."""
    features: tuple[str, ...] = ()
    model_set: str | None = None
    api: HostApi | None = None
    """Overrides the host's API rows in the manifest."""
    glibc: str | None = None
    """None if unknown, in which case it is not checked. The same goes for the fields below."""
    os: str | None = None
    cpu: frozenset[str] | None = None
    """The processor's instruction set extensions."""
    driver: str | None = None
    cuda_arch: int | None = None
    libraries: tuple[str, ...] | None = None
    devices: frozenset[str] | None = None
    companions: Mapping[str, str] = field(default_factory=dict)
    unknown_names: Mapping[str, Problem] = field(default_factory=dict)
    """Providers and features that ortbuild has no row for. Each is a mistake, unless a build has it."""


class Rejection(NamedTuple):
    entry: Entry
    code: str
    reason: str


@dataclass(frozen=True)
class Resolution:
    artifacts: tuple[Entry, ...]
    rejected: tuple[Rejection, ...]
    add_ons: tuple[Entry, ...] = ()
    """Those that fit the first artifact, in the order of the providers, and for each provider best first."""


def api_shortfall(required: HostApi, api_version: int, snapshot: bool, commit: str | None) -> str | None:
    """Why a build cannot serve a host that calls `GetApi(need.api_version)`, if it cannot."""
    if api_version < required.api_version:
        return f"has API version {api_version}, and the host needs {required.api_version}"
    if snapshot and api_version == required.api_version and (commit is None or commit != required.commit):
        return (
            f"is a development snapshot, which guarantees only API version {api_version - 1}, "
            f"and the host needs {required.api_version}"
        )
    return None


def no_match_error(query: Query, resolution: Resolution) -> CheckFailed:
    summary = f"No build fits {query.host} {query.version} on {query.platform} {query.arch}."
    advice = "Add a build with `ortbuild manifest add`, or change the request."
    if _lacks_glibc(query):
        summary += " Linux builds need glibc, and do not load with musl, as on Alpine."
        advice = "Use a system with glibc, such as Debian. To choose for another machine, pass its --glibc."
    return CheckFailed("no-match", "\n".join([summary, *format_rejections(resolution.rejected)]), advice)


def _lacks_glibc(query: Query) -> bool:
    return query.platform == "linux" and query.glibc is not None and not release_numbers(query.glibc)


def strictest(rows: Sequence[HostApi]) -> list[HostApi]:
    """At most two API rows that rule out the same builds as all of these."""
    highest = max((row.api_version for row in rows), default=0)
    return list({row.commit: row for row in rows if row.api_version == highest}.values())[:2]


def format_rejections(rejected: Sequence[Rejection]) -> list[str]:
    """Format rejections as lines, with the near misses first."""
    ordered = sorted(rejected, key=lambda each: each.code in ("versions", "platform", "arch"))
    lines = [f"  {each.entry.label} {each.reason}" for each in ordered[:_REJECTIONS_SHOWN]]
    if len(ordered) > len(lines):
        lines.append(f"  and {len(ordered) - len(lines):,} more, which `manifest resolve --json` lists")
    return lines


def resolve(manifest: Signed, query: Query, now: datetime, also_revoked: Collection[str] = ()) -> Resolution:
    if manifest.expires and manifest.expires <= timestamp(now):
        message = f"The manifest expired at {manifest.expires}."
        raise CheckFailed("expired-manifest", message, "Get a newer one.")
    if not (host := manifest.hosts.get(query.host)):
        match = nearest(query.host, manifest.hosts)
        hosts = ", ".join(manifest.hosts) or "none"
        advice = f"Did you mean {match!r}?" if match else f"Its hosts are: {hosts}."
        raise CheckFailed("no-match", f"The manifest has no builds for the host {query.host!r}.", advice)
    built = {name for entry in manifest.entries for name in (*entry.eps, *entry.features)}
    if mistakes := [problem for name, problem in query.unknown_names.items() if name not in built]:
        raise InputError.of(mistakes)
    version = parse_version(query.version, host.scheme)
    declared = [row for row in host.api if version in parse_range(row.versions, host.scheme)]
    required_apis = [query.api] if query.api else strictest(declared)
    revoked = manifest.revoked_ids.union(also_revoked)

    matching: dict[str, Entry] = {}
    rejected = []
    for entry in reversed(manifest.entries):
        if entry.host != query.host:
            continue
        if version not in parse_range(entry.versions, host.scheme):
            rejected.append(Rejection(entry, "versions", f"is for {entry.host} {entry.versions}"))
        elif entry.id in revoked:
            rejected.append(Rejection(entry, "revoked", "is revoked"))
        elif rejection := unmet_requirement(entry, query, required_apis):
            rejected.append(Rejection(entry, *rejection))
        else:
            matching.setdefault(entry.id, entry)
    artifacts, excluded = _rank([entry for entry in matching.values() if not entry.is_add_on], query)
    add_ons = []
    for entry in (entry for entry in matching.values() if entry.is_add_on):
        if rejection := _unfit_add_on(entry, artifacts[0] if artifacts else None, query):
            rejected.append(Rejection(entry, *rejection))
        else:
            add_ons.append(entry)
    add_ons.sort(key=lambda entry: query.eps.index(entry.eps[0]))
    return Resolution(artifacts, (*excluded, *rejected), tuple(add_ons))


def _requested(query: Query) -> tuple[str, ...]:
    return query.eps[: (*query.eps, "cpu").index("cpu")]


def _unfit_add_on(entry: Entry, runtime: Entry | None, query: Query) -> tuple[str, str] | None:
    if len(entry.eps) != 1 or entry.eps[0] not in _requested(query):
        return "eps", f"adds {', '.join(entry.eps)}, which the host does not ask for"
    if not runtime:
        return "runtime", "is an add-on, and no runtime fits"
    if entry.eps[0] in runtime.eps:
        return "eps", f"adds {entry.eps[0]}, which the runtime has"
    if "minimal" in runtime.features:
        return "runtime", "is an add-on, and a minimal runtime takes none"
    if parse_version(runtime.version, "numeric") not in parse_range(entry.requires.runtime or "*", "numeric"):
        return "runtime", f"needs the runtime {entry.requires.runtime}, and not {runtime.version}"
    return None


def unmet_requirement(entry: Entry, query: Query, required_apis: list[HostApi]) -> tuple[str, str] | None:
    """The code and reason for the first requirement that the query does not meet, or None."""
    requires = entry.requires
    if requires.platform != query.platform:
        return "platform", f"is for {requires.platform}"
    if requires.arch not in (query.arch, "universal"):
        return "arch", f"is for {requires.arch}"
    if requires.model_extra:
        return "unknown-requirement", f"requires {', '.join(requires.model_extra)}, unknown to this ortbuild"
    linkage = "static" if "static" in query.features else "shared"
    if requires.linkage != linkage and not entry.is_add_on:
        return "linkage", f"is a {requires.linkage} library, and the host asks for a {linkage} one"
    if missing := [feature for feature in requires.features if feature not in query.features]:
        return "features", f"is only for a host that asks for {', '.join(missing)}"
    # An XCFramework has the simulator's slices too.
    built = [*entry.features, "simulator"] if requires.arch == "universal" else entry.features
    binding = () if entry.is_add_on else BINDING_FEATURES
    if missing := [name for name in query.features if name in binding and name not in built]:
        return "missing-feature", f"was built without {', '.join(missing)}"
    if "reduced" in entry.features and requires.model_set != query.model_set:
        return "model-set", f"is for the model set {requires.model_set or 'that has no name'}"
    if _lacks_glibc(query):
        return "glibc", "needs glibc"
    if requires.glibc and query.glibc and release_numbers(query.glibc) < release_numbers(requires.glibc):
        return "glibc", f"needs glibc {requires.glibc} or later"
    if requires.os and query.os and release_numbers(query.os) < release_numbers(requires.os):
        return "os", f"needs {requires.platform} {requires.os} or later"
    if query.cpu is not None and (missing := sorted(set(requires.cpu.get(query.arch, ())) - query.cpu)):
        return "cpu", f"needs a processor with {', '.join(missing)}"
    if requires.devices and query.devices is not None and query.devices.isdisjoint(requires.devices):
        return "devices", f"needs the device {' or '.join(requires.devices)}"
    if requires.driver and query.driver and release_numbers(query.driver) < release_numbers(requires.driver):
        return "driver", f"needs NVIDIA's driver {requires.driver} or later"
    if requires.cuda_arches and query.cuda_arch and not cuda.runs_on(requires.cuda_arches, query.cuda_arch):
        return "cuda-arch", f"has code only for the CUDA architectures {', '.join(requires.cuda_arches)}"
    if entry.ptx_driver and query.driver and query.cuda_arch:
        is_older = release_numbers(query.driver) < release_numbers(entry.ptx_driver)
        if is_older and not cuda.has_machine_code(requires.cuda_arches, query.cuda_arch):
            return (
                "ptx-driver",
                f"has only PTX for this GPU, which needs the driver {entry.ptx_driver} or later",
            )
    if query.libraries is not None:
        present = {name.lower() for name in query.libraries}
        if missing := [name for name in requires.libraries if name.lower() not in present]:
            return "libraries", f"needs {', '.join(missing)}"
    for name, span in sorted(requires.companions.items()):
        version = query.companions.get(name)
        if version and parse_version(version, "semver") not in parse_range(span, "semver"):
            return "companion", f"is for {name} {span}"
    for required in () if entry.is_add_on else required_apis:
        if shortfall := api_shortfall(required, entry.api_version, entry.snapshot, entry.commit):
            return "api", shortfall
    return None


def _contents(entry: Entry) -> tuple[object, ...]:
    return entry.version, entry.versions, entry.operators


def _rank(entries: list[Entry], query: Query) -> tuple[tuple[Entry, ...], list[Rejection]]:
    """Sort best first, and reject needless providers. `entries` come latest first, which breaks ties."""
    requested = _requested(query)

    def preference(entry: Entry) -> int:
        return next((index for index, ep in enumerate(requested) if ep in entry.eps), len(requested))

    def extra_eps(entry: Entry) -> list[str]:
        return [ep for ep in entry.eps if ep != "cpu" and ep not in requested]

    def extensions(entry: Entry) -> int:
        return len(entry.requires.cpu.get(query.arch, ()))

    def may_crash(entry: Entry) -> bool:
        return query.cpu is None and extensions(entry) > 0

    def suitability(entry: Entry) -> tuple[int, ...]:
        features = sum(feature in entry.features for feature in query.features)
        # An entry from ortbuild 0.1.0 may have opt-in features that it does not require.
        is_unrequested = not set(entry.opt_in_features) <= set(query.features)
        fit = preference(entry), -features, len(extra_eps(entry))
        return is_unrequested, may_crash(entry), *fit, -api_ranks[entry.id]

    def order(entry: Entry) -> tuple[int, ...]:
        rank = suitability(entry)
        # A fast build of what has since been replaced does not win by its speed.
        is_current = _contents(entry) == _contents(latest[rank])
        return *rank, -extensions(entry) if is_current and query.cpu is not None else 0

    # A build that was replaced, as in a revert, does not win by its higher API version.
    api_ranks: dict[str, int] = {}
    limits: dict[tuple[str, str], int] = {}
    for entry in entries:
        series = entry.variant, entry.versions
        api_ranks[entry.id] = min(entry.api_version, limits.get(series, entry.api_version))
        if entry.added:
            limits[series] = api_ranks[entry.id]
    latest = {suitability(entry): entry for entry in reversed(entries)}

    # Every build runs on the CPU, so one with other providers is the fallback if there is no CPU-only build.
    has_cpu_only = any(entry.eps == ["cpu"] and not may_crash(entry) for entry in entries)
    kept, excluded = [], []
    for entry in entries:
        if has_cpu_only and preference(entry) == len(requested) and extra_eps(entry):
            reason = f"adds {', '.join(extra_eps(entry))}, which the host does not ask for"
            excluded.append(Rejection(entry, "eps", reason))
        else:
            kept.append(entry)
    return tuple(sorted(kept, key=order)), excluded
