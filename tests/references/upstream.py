"""The baseline: the default Plan as upstream's own CMake project builds it, one file at a time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import click

from ortbuild.compile.configure import MODULES, run_cmake, variables
from ortbuild.compile.workspace import open_workspace, stop_orphans
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import PROTOC, Flags, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.sources.fetch import fetch
from ortbuild.sources.fetch_content import FetchContent
from ortbuild.sources.tree import SourceTree
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.files import hash_value, remove, write_text
from ortbuild.util.programs import NINJA
from ortbuild.util.reporter import Reporter

# Without these the library would not load on a host whose libstdc++ is older than the toolchain's.
_LOADABLE = Flags(link=("-static-libstdc++", "-Wl,-z,noexecstack"))


@dataclass(frozen=True)
class Baseline:
    library: Path
    seconds: float
    """Of CMake and Ninja alone."""


def build_upstream(cache: Cache, reporter: Reporter, jobs: int, *, afresh: bool = False) -> Baseline:
    """It stays in the cache, where the test that compares kernels finds it."""
    host = BuildHost.current()
    plan = resolve(Selection(), host)
    (tools,) = check_readiness(plan, host, cache).require()
    log = cache.area("logs") / "upstream.log"
    with cache.locked("work", "upstream", reporter) as folder:
        if afresh:
            remove(folder)
        tools.install(cache, reporter)
        stop_orphans(folder)
        workspace = open_workspace(folder, tools.toolchain, log, host)
        tree = SourceTree(plan, workspace.sources, reporter)
        tree.prepare(fetch(plan.sources, cache, reporter), reporter)
        if PROTOC in tree.sources:
            tree.patch(PROTOC, ())
        values = variables(plan, tree.folders, workspace, _LOADABLE) | {
            "CMAKE_MODULE_PATH": MODULES.as_posix()
        }
        with reporter.step("Building with upstream's configuration"):
            started = time.monotonic()
            # Configuring again would delete the objects. Ninja cannot do it, as nothing would answer CMake.
            configured = folder / "configured.txt"
            if not configured.is_file() or configured.read_text() != _inputs(workspace.sources, values):
                run_cmake(
                    tree.folders, workspace, values, FetchContent(tree, host, cache, reporter, None).answer
                )
                write_text(configured, _inputs(workspace.sources, values))
            finished = process.run([NINJA, "-j", str(jobs), "onnxruntime"], cwd=folder, log=log)
            if not finished.ok:
                raise click.ClickException(f"Upstream's build failed:\n{finished.output[-3000:]}")
            return Baseline(folder / "libonnxruntime.so", time.monotonic() - started)


def _inputs(sources: Path, values: Mapping[str, object]) -> str:
    stamps = [stamp.read_text(encoding="utf-8") for stamp in sorted(sources.glob(".*.done"))]
    return hash_value([stamps, {name: str(value) for name, value in values.items()}])
