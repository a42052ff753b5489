"""Which dependencies a build needs, and where each comes from."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.model import Debian, DebianPin, Override, Pin
from ortbuild.recipe.plan import DebianFile, Plan, Source, WebFile, WheelFile
from ortbuild.recipe.tables import DependencyRow, tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import InputError, Problem

_Overrides = Mapping[str, Override]


@dataclass(frozen=True)
class UnlockedPlan(Plan):
    """A Plan that keeps the recipe's overrides until there is a `deps.txt` to apply them to."""

    overrides: _Overrides = field(default_factory=dict, repr=False)


def parse_deps(text: str) -> dict[str, Pin]:
    """The entries of upstream's `cmake/deps.txt`, by the names that they have there."""
    pins: dict[str, Pin] = {}
    problems = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if entry := re.fullmatch(r"([\w.+-]+);([^;]+);([0-9a-fA-F]{40});?", line.strip()):
            pins[entry[1]] = Pin(url=entry[2], digest=f"sha1:{entry[3]}")
        elif line.strip() and not line.lstrip().startswith("#"):
            problems.append(
                Problem(
                    "bad-deps",
                    f"Line {number} of cmake/deps.txt is not NAME;URL;SHA1: {line[:200]!r}.",
                    "Fix that line in the runtime's source.",
                )
            )
    if problems:
        raise InputError.of(problems)
    return pins


def sources_from_deps(text_of_deps_txt: str, plan: Plan, host: BuildHost) -> tuple[Source, ...]:
    """The dependencies that `plan` needs, without the runtime."""
    target = Target(plan.version, plan.source_set, plan.platform, plan.arch, plan.eps, plan.features)
    overrides = plan.overrides if isinstance(plan, UnlockedPlan) else {}
    return git_sources(parse_deps(text_of_deps_txt), target, host, overrides)


def needed(target: Target, overrides: _Overrides) -> dict[str, DependencyRow]:
    rows = tables().dependencies
    extras = {name: DependencyRow() for name, override in overrides.items() if override.extra}
    return {name: row for name, row in rows.items() if not row.when or any(map(target.meets, row.when))} | {
        name: row for name, row in extras.items() if name not in rows
    }


def git_sources(
    pins: Mapping[str, Pin], target: Target, host: BuildHost, overrides: _Overrides
) -> tuple[Source, ...]:
    sources = []
    for name, row in needed(target, overrides).items():
        override = overrides.get(name, Override())
        pin = pins.get(row.entry_by_host.get(f"{host.platform}-{host.arch}", row.entry or name))
        pin = row.reissued.get(pin.digest, pin) if pin else None
        if source := _web_source(name, pin, override):
            sources.append(_with_row(source, row, override, target))
        elif override.extra:
            raise InputError(
                "bad-recipe",
                f"The recipe's extra dependency {name!r} is not in cmake/deps.txt.",
                f"Give it a `url` and a `digest` under [dependencies.{name}].",
            )
        # Otherwise this release or fork does without it.
    return tuple(sources)


def missing_from_debian(debian: Debian, target: Target, overrides: _Overrides) -> list[str]:
    replaced = [name for name, override in overrides.items() if override.url]
    present = {*debian.files, *debian.wheels, *debian.empty, *replaced}
    return [name for name in needed(replace(target, source_set="debian"), overrides) if name not in present]


def debian_sources(debian: Debian, target: Target, overrides: _Overrides) -> tuple[Source, ...]:
    sources = []
    for name, row in needed(target, overrides).items():
        override = overrides.get(name, Override())
        source = _web_source(name, None, override)
        if source is None and (wheel := debian.wheels.get(name)):
            origin = WheelFile(wheel.file, wheel.digest, wheel.size)
            source = Source(name, origin.parts[1], origin, take=dict(wheel.take))
        elif source is None:
            pin = debian.files.get(name)
            source = debian_source(name, pin) if pin else Source(name, "0", None)
        sources.append(_with_row(source, row, override, target))
    return tuple(sources)


def debian_source(name: str, pin: DebianPin) -> Source:
    upstream_version = re.sub(r"^\d+:|(\+(dfsg|ds)[^-]*)?-[^-]*$", "", pin.version)
    origin = DebianFile(pin.package, pin.version, pin.suite, pin.file, pin.digest, pin.size)
    return Source(name, upstream_version, origin, take=dict(pin.take), licences=tuple(pin.licences))


def _web_source(name: str, pin: Pin | None, override: Override) -> Source | None:
    url = override.url or (pin and pin.url)
    digest = override.digest or (pin and pin.digest)
    if not url or not digest:
        return None
    version = override.version or _version_in(url) or digest.partition(":")[2][:12]
    return Source(name, version, WebFile(tuple(dict.fromkeys([url, *override.mirrors])), digest))


def _version_in(url: str) -> str | None:
    path = unquote(re.sub(r"^\w+://[^/]*|[?#].*", "", url))
    if commit := re.search(r"\b[0-9a-f]{40}\b", path):
        return commit[0][:12]
    numbers = re.findall(r"[/_v-]([0-9]+(?:\.[0-9]+)+|[0-9]{4}-[0-9]{2}-[0-9]{2})", path)
    return numbers[-1] if numbers else None


def _with_row(source: Source, row: DependencyRow, override: Override, target: Target) -> Source:
    patches = override.upstream_patches
    if patches is None:
        patches = [
            f"cmake/patches/{file}"
            for group in row.patches
            if target.meets(group.when)
            for file in group.files
        ]
    return replace(source, skip=tuple(row.skip), upstream_patches=tuple(patches))
