"""Find the runtime or plugin in an unpacked package, by its files and not by the kind of package."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ortbuild.binary.formats import MAGIC_BYTES, is_binary, parse_binary, read_binary
from ortbuild.binary.info import BinaryInfo
from ortbuild.recipe.plan import PLUGIN, RUNTIME, Plan
from ortbuild.recipe.tables import arch_name, arch_row, tables
from ortbuild.util.errors import InputError, summarize

_LIBRARY = re.compile(r"(?:lib)?(?P<name>\w+)(?:\.[\d.]+)?\.(?:dll|dylib|so(?:\.[\d.]+)?)", re.IGNORECASE)


@dataclass(frozen=True)
class PackagedLibrary:
    path: Path
    parts: tuple[BinaryInfo, ...]
    plugin: str | None
    """Its provider, unless it is a runtime."""

    @property
    def platform(self) -> str:
        return self.parts[0].platform or "linux"

    @property
    def arch(self) -> str:
        if len(self.parts) > 1:
            return "universal"
        named = (name for name in tables().arches if arch_name(name, "binary") == self.parts[0].machine)
        return next(named, self.parts[0].machine)


def find_library(top: Path, plan: Plan, label: str, *, runtime_only: bool = False) -> PackagedLibrary:
    """The one for the Plan's target. Of a runtime and a plugin, the runtime, unless a plugin is asked for."""
    found = [each for each in _libraries(top, plan) if not (runtime_only and each.plugin)]
    if not found:
        message = f"{label} holds no shared library of ONNX Runtime" + (
            "." if runtime_only else ", and no plugin that ortbuild has a row for."
        )
        advice = (
            "Check that it is the right package. For another vendor's plugin, define its row in a recipe."
        )
        raise InputError("no-runtime", message, advice)
    fitting = [each for each in found if each.platform == plan.platform and each.arch == plan.arch] or [
        each for each in found if each.platform == plan.platform and _has_slice(each, plan.arch)
    ]
    if not fitting:
        targets = sorted({f"--platform {each.platform} --arch {each.arch}" for each in found})
        message = f"{label} holds no library for {plan.platform} {plan.arch}."
        raise InputError("no-runtime", message, f"Pass {' or '.join(targets)}.")
    wants_plugin = PLUGIN in plan.features
    best = min(fitting, key=lambda each: bool(each.plugin) != wants_plugin)
    folders = {each.path.parent for each in fitting if each.plugin == best.plugin}
    if len(folders) > 1:
        places = summarize(sorted(folder.relative_to(top).as_posix() for folder in folders))
        message = f"{label} holds several libraries for {plan.platform} {plan.arch}, in {places}."
        raise InputError("no-runtime", message, "Pack the one folder that you want, and import that.")
    return best


def library_name(file: Path) -> str | None:
    """Without its prefix, version and suffix."""
    return found["name"].lower() if (found := _LIBRARY.fullmatch(file.name)) else None


def read_parts(file: Path) -> tuple[BinaryInfo, ...]:
    """Empty for a file that is no binary."""
    with file.open("rb") as stream:
        if not is_binary(stream.read(MAGIC_BYTES)):
            return ()
    return parse_binary(read_binary(file, file.name), file.name)


def _has_slice(library: PackagedLibrary, arch: str) -> bool:
    return library.arch == "universal" and arch in arch_row("universal").runs_on


def _libraries(top: Path, plan: Plan) -> Iterator[PackagedLibrary]:
    rows = tables(plan.own_rows).eps
    plugins = {name.lower(): ep for ep, row in rows.items() if row.plugin for name in row.plugin.libraries}
    # Of copies under several names, the longest has the whole version.
    for file in sorted(top.rglob("*"), key=lambda path: (-len(path.name), path.as_posix())):
        name = library_name(file)
        if (
            name not in (RUNTIME, *plugins)
            or not file.is_file()
            or ".dSYM" in file.relative_to(top).as_posix()
        ):
            continue
        parts = read_parts(file)
        if parts and ("OrtGetApiBase" in parts[0].exports if name == RUNTIME else parts[0].is_plugin):
            yield PackagedLibrary(file, parts, plugins.get(name or ""))
