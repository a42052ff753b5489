"""Whether this host can build a Plan, as far as can be known before a download."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from packaging.specifiers import SpecifierSet

from ortbuild.recipe import cuda
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import CUDA_TOOLKIT, GitCommit, Plan
from ortbuild.recipe.tables import platform_row, tables
from ortbuild.toolchains import sdks
from ortbuild.toolchains.profdata import find_profdata
from ortbuild.toolchains.protoc import has_protoc
from ortbuild.toolchains.sdks import Sdk
from ortbuild.toolchains.select import choose_toolchain
from ortbuild.toolchains.toolchain import Installable, Toolchain
from ortbuild.util.cache import Cache
from ortbuild.util.errors import MissingTool, Problem
from ortbuild.util.reporter import Reporter

_SYSROOT = "sysroot"


@dataclass(frozen=True)
class Finding:
    name: str
    status: Literal["found", "missing", "optional"]
    """`optional` means missing, but not required."""
    detail: str
    install: str = ""
    code: str = "missing-tool"


_NO_GIT = Finding("git", "missing", "git was not found.", "Install it, as with `apt-get` or `winget`.")
_NO_PROTOC = Finding(
    "protoc",
    "missing",
    "A cross build needs a protobuf compiler for this host, of the release of its protobuf source.",
    "Put one on PATH (`apt-get install protobuf-compiler`), or pass `--source git` or `--toolchain conda`.",
)


@dataclass(frozen=True)
class Tools:
    """The toolchain and SDKs for one slice."""

    toolchain: Toolchain
    sdks: Mapping[str, Sdk]
    """The SDKs that are not part of the toolchain."""

    def filter_patches(self, plan: Plan) -> Plan:
        """The Plan without the patches that are for other versions of these SDKs."""

        def has_version(name: str, versions: str) -> bool:
            return name in self.sdks and SpecifierSet(versions).contains(self.sdks[name].version or "0")

        patches = tuple(patch for patch in plan.patches if all(has_version(*pair) for pair in patch.sdks))
        return replace(plan, patches=patches)

    @property
    def pins(self) -> list[Installable]:
        return [*self.toolchain.installs, *(sdk.pins for sdk in self.sdks.values() if sdk.pins)]

    def install(self, cache: Cache, reporter: Reporter) -> None:
        for pins in self.pins:
            pins.install(cache, reporter)


@dataclass(frozen=True)
class Readiness:
    tools: tuple[Tools, ...]
    """For each slice, or for the Plan itself if it has none."""
    findings: tuple[Finding, ...]

    def require(self) -> tuple[Tools, ...]:
        if missing := [finding for finding in self.findings if finding.status == "missing"]:
            raise MissingTool.of(
                Problem(finding.code, finding.detail, finding.install) for finding in missing
            )
        return self.tools


def check_readiness(
    plan: Plan,
    host: BuildHost,
    cache: Cache,
    requested: str | None = None,
    folders: Sequence[str] = (),
    *,
    offline: bool = False,
) -> Readiness:
    """`requested` is the value of `--toolchain`, and `folders` those of `--sdk`.

    An `offline` build has its sources in a bundle.
    """
    if plan.imports:
        return Readiness((), ())
    optional = [_SYSROOT] if platform_row(plan.platform).glibc else []
    roots = sdks.parse_sdk_arguments(folders, [*_sdk_names(plan), *optional], plan.own_rows)
    findings: list[Finding] = []
    tools = [
        _find_tools(part, host, cache, requested, roots, findings, offline) for part in plan.slices or [plan]
    ]
    if not offline and (plan.online or any(isinstance(source.origin, GitCommit) for source in plan.sources)):
        git = shutil.which("git")
        findings.append(Finding("git", "found", git) if git else _NO_GIT)
    if offline and plan.online:
        message = "Dawn clones its own dependencies while CMake runs, so a bundle cannot contain them."
        findings.append(Finding("network", "missing", message, "Build it without --bundle.", "needs-network"))
    return Readiness(tuple(filter(None, tools)), tuple(dict.fromkeys(findings)))


def _find_tools(
    plan: Plan,
    host: BuildHost,
    cache: Cache,
    requested: str | None,
    roots: Mapping[str, Path],
    findings: list[Finding],
    offline: bool,
) -> Tools | None:
    rows, in_recipe = dict(tables(plan.own_rows).sdks), plan.toolchain
    for need in plan.needs:
        narrowed = {"versions": need.versions, "libraries": need.libraries}
        rows[need.name] = rows[need.name].model_copy(update=narrowed)
    names = _sdk_names(plan)
    if platform_row(plan.platform).glibc and _SYSROOT in {*roots, *in_recipe.sdks}:
        names.append(_SYSROOT)
    is_native = (plan.platform, plan.arch) == (host.platform, host.arch)
    only_pinned = (requested or in_recipe.compiler or "").lower() == "conda"
    found = {}
    for name in names:
        try:
            folder = roots.get(name) or (
                Path(sdks.expand(in_recipe.sdks[name])) if name in in_recipe.sdks else None
            )
            found[name] = sdk = sdks.find(
                name,
                rows[name],
                folder,
                host,
                cache,
                pinned=is_native or (rows[name].any_arch and plan.platform == host.platform),
                offline=offline,
                only_pinned=only_pinned,
            )
            findings.append(Finding(name, "found", f"{sdk.version} ({sdk.root})".strip()))
        except MissingTool as error:
            findings += _findings_from(name, error)
    if any(rows[name].toolchain and name not in found for name in names):
        return None
    toolchain_sdks = {name: sdk for name, sdk in found.items() if rows[name].toolchain}
    try:
        requested = requested or (in_recipe.compiler and sdks.expand(in_recipe.compiler))
        toolchain = choose_toolchain(plan, host, cache, requested, toolchain_sdks, offline=offline)
    except MissingTool as error:
        findings += _findings_from("compiler", error)
        return None
    findings += _toolchain_findings(toolchain)
    if plan.cuda_arches and CUDA_TOOLKIT in found:
        findings += _unsupported_gpu_arches(plan, found[CUDA_TOOLKIT])
    if plan.optimize_for or plan.profile_file or plan.instrumented:
        try:
            find_profdata(toolchain)
        except MissingTool as error:
            findings += _findings_from("llvm-profdata", error)
    if toolchain.cross and not has_protoc(plan, toolchain):
        findings.append(_NO_PROTOC)
    return Tools(toolchain, {name: sdk for name, sdk in found.items() if name not in toolchain_sdks})


def _unsupported_gpu_arches(plan: Plan, toolkit: Sdk) -> Iterator[Finding]:
    for arch in plan.cuda_arches:
        versions = toolkit.row.cards.get(str(cuda.number(arch)))
        if versions and toolkit.version not in SpecifierSet(versions):
            message = (
                f"CUDA {toolkit.version} cannot compile for the architecture {arch}, which needs {versions}."
            )
            advice = f"Change --cuda-arch, or name another toolkit with `--sdk {CUDA_TOOLKIT}=DIR`."
            yield Finding(CUDA_TOOLKIT, "missing", message, advice, "wrong-sdk")


def _sdk_names(plan: Plan) -> list[str]:
    """The SDKs to search for. Emscripten has no marker file, because it is found like a compiler."""
    return [need.name for need in plan.needs if tables(plan.own_rows).sdks[need.name].markers]


def _findings_from(name: str, error: MissingTool) -> list[Finding]:
    return [
        Finding(name, "missing", problem.message, problem.next, problem.code) for problem in error.problems
    ]


def _toolchain_findings(toolchain: Toolchain) -> Iterator[Finding]:
    identity = toolchain.identity
    place = f"pinned from conda-forge, kept in {toolchain.prefix}" if toolchain.prefix else str(toolchain.cxx)
    target = f"Emscripten {identity['emscripten']}" if toolchain.emscripten else identity.get("libc")
    compiler = f"{identity['compiler']} for {target}" if target else identity["compiler"]
    yield Finding("compiler", "found", f"{compiler} ({place})")
    if toolchain.lld or "libc" not in identity:
        yield Finding("linker", "found", identity["linker"])
    else:
        no_lld = f"{identity['linker']}. With clang and lld the library is smaller."
        yield Finding("linker", "optional", no_lld, "Install them: `apt-get install clang lld`.")
    if toolchain.ccache:
        yield Finding("ccache", "found", str(toolchain.ccache))
    elif toolchain.family != "msvc":
        no_cache = "Without it, each variant and each patch compiles everything again."
        yield Finding("ccache", "optional", no_cache, "Install it with `apt-get` or `brew`.")
