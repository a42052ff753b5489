"""Choose the toolchain for a Plan, before anything is downloaded."""

from __future__ import annotations

from pathlib import Path

from ortbuild.cache import Cache
from ortbuild.errors import MissingTool
from ortbuild.recipe.host import Host
from ortbuild.recipe.plan import Plan
from ortbuild.report import Reporter
from ortbuild.toolchains import conda, system
from ortbuild.toolchains.toolchain import Toolchain


def choose_toolchain(plan: Plan, host: Host, cache: Cache, wanted: str | None, *, offline: bool) -> Toolchain:
    """`wanted` is `conda`, `system`, or a C compiler. The default is conda's wherever it can be had."""
    if plan.platform != "linux" or (plan.platform, plan.arch) != (host.platform, host.arch):
        raise MissingTool(
            "no-toolchain",
            f"ortbuild has no toolchain for {plan.platform} {plan.arch} on {host.platform} {host.arch}: "
            "it compiles on Linux, for the host's own architecture.",
            "`ortbuild plan` with the same flags gives the sources and CMake options for this target.",
        )
    kind = wanted.lower() if wanted else None
    pins = _pins(host)
    installable = (kind == "conda" or not offline) and conda.find_client()
    if kind in (None, "conda") and pins and (installable or conda.is_installed(pins, cache)):
        return conda.describe(pins, cache)
    if kind == "conda":
        cause = f"none of {', '.join(conda.CLIENTS)} was found" if pins else f"none is pinned for {host.arch}"
        raise MissingTool(
            "missing-compiler",
            f"The conda toolchain cannot be installed: {cause}.",
            ("Install micromamba, or pass" if pins else "Pass") + " `--toolchain system`.",
        )
    return system.probe(None if kind in (None, "system") else wanted)


def install_toolchain(toolchain: Toolchain, host: Host, cache: Cache, reporter: Reporter, log: Path) -> None:
    if toolchain.name == "conda" and (pins := _pins(host)):
        conda.install(pins, cache, reporter, log)


def _pins(host: Host) -> conda.Pins | None:
    return conda.pins_for(f"{host.platform}-{host.arch}")
