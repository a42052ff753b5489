"""From a configured tree to native libraries, stripped, and their symbols."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ortbuild.compile.binaries import Binaries, empty_folder
from ortbuild.compile.bindings import check_type_information, collect_binding_files
from ortbuild.compile.compiler import Compilation, CompileOptions
from ortbuild.compile.configure import Configured
from ortbuild.compile.static import make_static_library
from ortbuild.compile.symbols import dump_breakpad, split_symbols
from ortbuild.compile.workspace import Workspace
from ortbuild.recipe.bindings import PYTHON
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.tables import platform_row
from ortbuild.toolchains.sdks import Sdk
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter


def build_binaries(
    plan: Plan,
    configured: Configured,
    workspace: Workspace,
    cache: Cache,
    reporter: Reporter,
    options: CompileOptions,
    sdks: Mapping[str, Sdk],
) -> Binaries:
    # Programs link by the second name: the soname, or on Windows the import library.
    shared, link_name = configured.outputs
    linked = configured.linked(workspace)
    with reporter.step(f"Compiling, {options.jobs} at a time"):
        compilation = Compilation(workspace, linked, cache, reporter, options)
        if "static" in plan.features and not platform_row(plan.platform).static_runtime:
            # Such a library keeps its dead code, whose calls the shared one's link never had to resolve.
            compilation.add_unused()
        compilation.make(*linked)
        reporter.note(str(compilation.statistics))
    folder = empty_folder(workspace, "finished")
    if "static" in plan.features:
        with reporter.step("Merging into one static library"):
            merged = make_static_library(plan, workspace, shared, folder)
        binaries = Binaries(merged.library, merged.symbols, configured.headers, compilation.statistics)
        return replace(binaries, link_libraries=merged.link_libraries)
    finished = {name: folder / Path(name).name for name in linked}
    library = finished[shared]
    symbols = tuple(split_symbols(plan, workspace, *each) for each in finished.items())
    providers = tuple(finished[name] for name in configured.providers)
    binaries = Binaries(library, symbols, configured.headers, compilation.statistics, providers=providers)
    if modules := {name: finished[module] for name, module in configured.bindings.items()}:
        if PYTHON in modules:
            check_type_information(modules[PYTHON])
        files = collect_binding_files(modules, workspace, folder / "bindings")
        binaries = replace(binaries, bindings=modules, binding_files=files)
    if "breakpad" in plan.features:
        with reporter.step("Writing Breakpad symbols"):
            pairs = zip(linked, symbols, strict=True)
            binaries = replace(binaries, breakpad=dump_breakpad(sdks["dump-syms"].marker, workspace, pairs))
    if plan.plugin_target:
        return binaries
    platform = platform_row(plan.platform)
    if platform.is_windows:
        return replace(binaries, import_library=Path(shutil.copy(workspace.root / link_name, folder)))
    names = {link_name, platform.library or link_name}
    return replace(binaries, aliases=tuple(sorted(names - {library.name})))
