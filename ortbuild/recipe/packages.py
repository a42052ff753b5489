"""The Plan for a package that somebody else built. What it holds is known only once it is unpacked."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ortbuild.recipe import cpu_level
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.model import WHEEL_NAME, PackagePin, Variant
from ortbuild.recipe.names import canonical
from ortbuild.recipe.plan import PLUGIN, RUNTIME, Flags, Import, Plan, Source, WebFile, WheelFile
from ortbuild.recipe.processor import baseline, families_in
from ortbuild.recipe.releases import api_version_of
from ortbuild.recipe.tables import platform_row, tables
from ortbuild.recipe.target import Target
from ortbuild.util.errors import InputError

# All other keys of a variant are about compiling.
_KEYS = {"description", "platform", "arch", "eps", "features", "cpu_level", "package", "verify_with"}


def package_plan(recipe: Recipe, variant: Variant, host: BuildHost) -> Plan:
    assert variant.package
    unused = [*variant.model_dump(exclude=_KEYS, exclude_defaults=True), *set(variant.features) - {PLUGIN}]
    if unused:
        message = f"An imported package is compiled already, so it takes no {', '.join(unused)}."
        raise InputError("impossible-selection", message, "Leave that out, or build it from source.")
    platform = variant.platform or canonical("platform", host.platform)
    row, shared = platform_row(platform), tables(recipe.own_rows)
    if not row.library:
        message = f"Only shared libraries can be imported, and a {platform} build is none."
        raise InputError("impossible-selection", message, "Build it from source.")
    arch = variant.arch or (canonical("arch", host.arch) if platform == host.platform else row.arches[0])
    features = (PLUGIN,) if variant.features else ()
    eps = tuple(name for name in shared.eps if name in variant.eps or name == "cpu")
    source = package_source(RUNTIME, variant.package)
    target = Target(source.version, "git", platform, arch, eps, features, recipe.own_rows)
    levels = cpu_level.levels_by_arch(variant.cpu_level, platform, arch) if variant.cpu_level else {}
    return Plan(
        recipe=recipe.name,
        recipe_files=recipe.files,
        version=source.version,
        api_version=api_version_of(source.version),
        snapshot=False,
        variant=imported_variant(platform, arch, eps, features),
        platform=platform,
        arch=arch,
        eps=eps,
        providers=tuple(shared.eps[name].provider for name in eps),
        features=features,
        source_set="package",
        sources=(source,),
        locked=True,
        patches=(),
        cmake={},
        flags=Flags(),
        needs=(),
        own_rows=recipe.own_rows,
        cpu_level=",".join(cpu_level.above_baseline(levels, platform, arch)) or None,
        signing=recipe.signing_for(target),
        budgets=recipe.budgets_for(target),
        audit=recipe.audit,
        imports=Import(
            file_name(variant.package.file),
            tuple(map(Path, variant.package.licences)),
            variant.package.runtimes,
        ),
        verify_with=package_source(RUNTIME, variant.verify_with) if variant.verify_with else None,
    )


def imported_variant(platform: str, arch: str, eps: Sequence[str], features: Sequence[str]) -> str:
    return "-".join([platform, arch, *([ep for ep in eps if ep != "cpu"] or ["cpu"]), *features, "imported"])


def oldest_processor(plan: Plan, arch: str) -> str:
    """No file says which it needs. So it is the Plan's level or the baseline, which `verify` tries."""
    levels = cpu_level.levels_by_arch(plan.cpu_level, plan.platform, arch) if plan.cpu_level else {}
    return " ".join(
        family.describe(baseline(plan.platform, family) | family.read(levels.get(family.arch, "")))
        for family in families_in(arch)
    )


def package_source(name: str, pin: PackagePin) -> Source:
    origin: WebFile | WheelFile
    if re.fullmatch(WHEEL_NAME, pin.file):
        origin = WheelFile(pin.file, pin.digest, 0)
    else:
        origin = WebFile((pin.file if "://" in pin.file else Path(pin.file).absolute().as_uri(),), pin.digest)
    in_name = re.search(r"(?<!\d)\d{1,6}\.\d{1,6}\.\d{1,6}(?!\d)", file_name(pin.file))
    if not (version := pin.version or (in_name and in_name[0])):
        message = f"The name {file_name(pin.file)} shows no version."
        raise InputError("usage", message, "Give it with `import --version`, or as `version` in the recipe.")
    return Source(name, version, origin)


def file_name(location: str) -> str:
    return unquote(urlsplit(location).path.rpartition("/")[2]) if "://" in location else Path(location).name
