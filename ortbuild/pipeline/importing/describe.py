"""The record of an imported library. It follows from the files alone, so that any host writes the same."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement

from ortbuild.archive.record import CudaRecord, Record
from ortbuild.audit.manylinux import glibc_with
from ortbuild.binary.elf import newest_version
from ortbuild.binary.info import BinaryInfo
from ortbuild.pipeline.importing.contents import PackagedLibrary, library_name
from ortbuild.recipe.cuda import oldest_driver
from ortbuild.recipe.packages import imported_variant, oldest_processor
from ortbuild.recipe.plan import CUDA_TOOLKIT, PLUGIN, RUNTIME, AuditPolicy, Plan
from ortbuild.recipe.releases import api_version_of
from ortbuild.recipe.rows import rows_in_use
from ortbuild.recipe.tables import EpRow, platform_row, tables
from ortbuild.recipe.target import Target
from ortbuild.sources.pins import pin_source
from ortbuild.util.errors import InputError
from ortbuild.util.secrets import redact_all
from ortbuild.util.units import version_numbers

Shipped = Mapping[str, Sequence[BinaryInfo]]
"""The libraries that go into the archive, by file name."""


def describe(plan: Plan, build_id: str, top: Path, library: PackagedLibrary, shipped: Shipped) -> Record:
    assert plan.imports
    rows = tables(plan.own_rows).eps
    eps = (library.plugin,) if library.plugin else _providers(plan, library, shipped)
    features = (PLUGIN,) if library.plugin else ()
    _check_claims(plan, library, eps)
    target = Target(plan.version, "git", plan.platform, library.arch, eps, features)
    requires = _floors(plan.platform, shipped) | {"cpu": oldest_processor(plan, library.arch)}
    source, api_version = plan.sources[0], plan.api_version
    needs = {ep: rows[ep].user_needs for ep in eps}
    links = [name for ep in eps for name in rows[ep].links]
    if plugin := rows[eps[0]].plugin if library.plugin else None:
        requires["runtime"] = plan.imports.runtimes or _raised(plugin.runtimes, _required_runtime(top))
        api_version = api_version_of(re.split("[=,]", requires["runtime"])[1])
        source = replace(source, name=f"{RUNTIME}-ep-{library.plugin}")
        needs = needs if plugin.user_needs is None else {eps[0]: plugin.user_needs}
        links += plugin.links
    texts = {ep: tuple(need.what for need in each if target.meets(need.when)) for ep, each in needs.items()}
    return Record(
        id=build_id,
        recipe=plan.recipe,
        version=plan.version,
        api_version=api_version,
        snapshot=False,
        variant=imported_variant(plan.platform, library.arch, eps, features),
        platform=plan.platform,
        arch=library.arch,
        eps=eps,
        providers=tuple(rows[ep].provider for ep in eps),
        features=features,
        requires=requires,
        devices=tuple(plugin.devices) if plugin else (),
        imported=plan.imports.file,
        library="",
        user_needs={ep: each for ep, each in texts.items() if each},
        audit=AuditPolicy((*links, *plan.audit.allow_libraries), plan.audit.skip),
        cuda=_cuda(rows["cuda"], shipped) if "cuda" in eps else None,
        source_set=plan.source_set,
        sources=(pin_source(source),),
        patches=(),
        own_rows=redact_all(rows_in_use(plan.own_rows, eps, features)),
        cmake={},
        toolchain={},
        unity=False,
    )


def _providers(plan: Plan, library: PackagedLibrary, shipped: Shipped) -> tuple[str, ...]:
    """One that is linked in and exports no function leaves no sign, so the Plan must name it."""
    names = {library_name(Path(name)) for name in shipped}
    target = replace(Target.of(plan), arch=library.arch)

    def is_present(ep: str, row: EpRow) -> bool:
        if separate := [each.target for each in row.libraries if target.meets(each.when)]:
            return names.issuperset(separate)
        is_exported = (row.append or "").startswith("OrtSessionOptions")
        return row.append in library.parts[0].exports if is_exported else ep in plan.eps

    return tuple(ep for ep, row in tables(plan.own_rows).eps.items() if is_present(ep, row))


def _check_claims(plan: Plan, library: PackagedLibrary, eps: Sequence[str]) -> None:
    assert plan.imports
    name = plan.imports.file
    if not library.plugin and (PLUGIN in plan.features or plan.imports.runtimes):
        raise InputError(
            "wrong-package", f"{name} holds a runtime, and no plugin.", "Import it as a runtime."
        )
    if missing := [ep for ep in plan.eps if ep not in (*eps, "cpu")]:
        message = (
            f"{name} has no {', '.join(missing)} for {plan.platform} {plan.arch}, only {', '.join(eps)}."
        )
        raise InputError("wrong-package", message, "Leave that provider out, or import another package.")
    # What `GetVersionString` returns.
    if not library.plugin and f"{plan.version}\0".encode() not in library.path.read_bytes():
        message = f"The library in {name} is not version {plan.version}."
        advice = "Give its version with `import --version`, or as `version` in the recipe."
        raise InputError("wrong-package", message, advice)


def _floors(platform: str, shipped: Shipped) -> dict[str, str]:
    parts, row = [part for each in shipped.values() for part in each], platform_row(platform)
    if row.glibc:
        # Manifests and wheels name only a glibc, so it stands for a system with that libstdc++ too.
        versions = [version for part in parts for version in part.versions]
        needed = newest_version(versions), glibc_with(newest_version(versions, "GLIBCXX") or "")
        return {"glibc": max(filter(None, needed), key=version_numbers)}
    # Every DLL says 6.0, whatever it needs.
    stated = [row.oldest if row.is_windows else None, *(part.oldest for part in parts)]
    return {"os": oldest} if (oldest := max(filter(None, stated), key=version_numbers, default="")) else {}


def _required_runtime(top: Path) -> str:
    """The oldest that a wheel's metadata allows."""
    lines = (line for folder in top.glob("*.dist-info") for line in PathDistribution(folder).requires or ())
    clauses = (
        clause for each in map(Requirement, lines) if each.name == RUNTIME for clause in each.specifier
    )
    floors = (".".join(map(str, version_numbers(each.version))) for each in clauses if each.operator == ">=")
    return max(floors, key=version_numbers, default="")


def _raised(runtimes: str, floor: str) -> str:
    low, comma, high = runtimes.removeprefix(">=").partition(",")
    return f">={max(low, floor, key=version_numbers)}{comma}{high}"


def _cuda(row: EpRow, shipped: Shipped) -> CudaRecord | None:
    """Its architectures stay unknown. The name of cuBLAS has the toolkit's major version."""
    needed = {name for each in shipped.values() for part in each for name in part.needed} - set(shipped)
    libraries = row.links_among(needed)
    if not (toolkit := re.search(r"cublas(?:Lt)?(?:\.so\.|64_)(\d+)", " ".join(libraries), re.IGNORECASE)):
        return None
    driver = oldest_driver(toolkit[1], {}, tables().sdks[CUDA_TOOLKIT].drivers)
    return CudaRecord(arches=(), toolkit=toolkit[1], driver=driver, libraries=libraries)
