"""Where each dependency comes from, and which ones a build is expected to need.

The source's CMake files have the last word: see `sources/fetch_content.py`.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from urllib.parse import unquote

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.model import Debian, DebianPin, Override, Pin
from ortbuild.recipe.plan import RUNTIME, DebianFile, Source, WebFile, WheelFile
from ortbuild.recipe.tables import DependencyRow, tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import InputError, Problem

_Overrides = Mapping[str, Override]
_Sources = tuple[Source, ...]


def parse_deps(text: str) -> dict[str, Pin]:
    """The entries of upstream's `cmake/deps.txt`, by the names that they have there."""
    pins: dict[str, Pin] = {}
    problems = []
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if entry := re.fullmatch(r"(\w[\w.+-]*);([^;]+);([0-9a-fA-F]{40});?", line.strip()):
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


def expected(target: Target, overrides: _Overrides) -> list[str]:
    rows = tables().dependencies
    known = [name for name, row in rows.items() if not row.when or any(map(target.meets, row.when))]
    return [*known, *(name for name, override in overrides.items() if override.extra and name not in rows)]


def name_of_entry(entry: str, host: BuildHost) -> str:
    """The name that a row of `deps.txt` has among the sources."""
    worker = f"{host.platform}-{host.arch}"
    rows = tables().dependencies.items()
    return next(
        (name for name, row in rows if entry == row.entry_by_host.get(worker, row.entry)), entry.lower()
    )


def git_sources(
    pins: Mapping[str, Pin], target: Target, host: BuildHost, overrides: _Overrides
) -> tuple[_Sources, _Sources]:
    """The expected sources, and the spare ones."""
    named = {name_of_entry(entry, host): pin for entry, pin in pins.items()}
    sources = {
        name: source
        for name in {**named, **overrides}
        if (source := web_source(name, named.get(name), overrides))
    }
    return _split(sources, expected(target, overrides))


def missing_from_debian(debian: Debian, target: Target, overrides: _Overrides) -> list[str]:
    replaced = [name for name, override in overrides.items() if override.url]
    present = {*debian.files, *debian.wheels, *debian.empty, *replaced}
    return [name for name in expected(replace(target, source_set="debian"), overrides) if name not in present]


def debian_sources(debian: Debian, target: Target, overrides: _Overrides) -> tuple[_Sources, _Sources]:
    """As `git_sources`."""
    sources = {name: Source(name, "0", None) for name in debian.empty}
    sources |= {name: debian_source(name, pin) for name, pin in debian.files.items() if name != RUNTIME}
    for name, wheel in debian.wheels.items():
        origin = WheelFile(wheel.file, wheel.digest, wheel.size)
        sources[name] = Source(name, origin.parts[1], origin, take=dict(wheel.take))
    sources = {name: with_settings(source, overrides) for name, source in sources.items()}
    sources |= {name: source for name in overrides if (source := web_source(name, None, overrides))}
    return _split(sources, expected(target, overrides))


def _split(sources: Mapping[str, Source], names: Sequence[str]) -> tuple[_Sources, _Sources]:
    spare = tuple(source for name, source in sources.items() if name not in names)
    return tuple(sources[name] for name in names if name in sources), spare


def debian_source(name: str, pin: DebianPin) -> Source:
    upstream_version = re.sub(r"^\d+:|(\+(dfsg|ds)[^-]*)?-[^-]*$", "", pin.version)
    origin = DebianFile(pin.package, pin.version, pin.suite, pin.file, pin.digest, pin.size)
    patches = None if pin.upstream_patches is None else tuple(pin.upstream_patches)
    return Source(
        name, upstream_version, origin, dict(pin.take), upstream_patches=patches, licences=tuple(pin.licences)
    )


def web_source(name: str, pin: Pin | None, overrides: _Overrides) -> Source | None:
    override = overrides.get(name, Override())
    pin = _row(name).reissued.get(pin.digest.lower(), pin) if pin else None
    url = override.url or (pin and pin.url)
    digest = override.digest or (pin and pin.digest)
    if not url or not digest:
        return None
    version = override.version or _version_in(url) or digest.partition(":")[2][:12]
    origin = WebFile(tuple(dict.fromkeys([url, *override.mirrors])), digest)
    return with_settings(Source(name, version, origin), overrides)


def _version_in(url: str) -> str | None:
    path = unquote(re.sub(r"^\w+://[^/]*|[?#].*", "", url))
    if commit := re.search(r"\b[0-9a-f]{40}\b", path):
        return commit[0][:12]
    numbers = re.findall(r"[/_v-]([0-9]+(?:\.[0-9]+)+|[0-9]{4}-[0-9]{2}-[0-9]{2})", path)
    return numbers[-1] if numbers else None


def with_settings(source: Source, overrides: _Overrides) -> Source:
    override = overrides.get(source.name, Override())
    patches = (
        source.upstream_patches if override.upstream_patches is None else tuple(override.upstream_patches)
    )
    licences = tuple(override.licences) or source.licences
    return replace(source, skip=tuple(_row(source.name).skip), upstream_patches=patches, licences=licences)


def worth_bundling(spare: Sequence[Source]) -> list[Source]:
    return [source for source in spare if not _row(source.name).large]


def _row(name: str) -> DependencyRow:
    return tables().dependencies.get(name) or DependencyRow()
