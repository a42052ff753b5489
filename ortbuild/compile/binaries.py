"""From a patched tree to the files that ship: the stripped library, its symbols and its headers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ortbuild import process
from ortbuild.binary.elf import read_elf
from ortbuild.cache import Cache
from ortbuild.compile.compiler import Statistics, compile_targets
from ortbuild.compile.configure import configure
from ortbuild.compile.ninja import direct_inputs_of, first_error
from ortbuild.compile.workspace import Workspace
from ortbuild.errors import BuildError
from ortbuild.files import remove
from ortbuild.recipe.plan import Plan
from ortbuild.report import Reporter


@dataclass(frozen=True)
class Binaries:
    library: Path
    aliases: tuple[str, ...]
    """The names that are links to the library."""
    symbols: Path
    headers: tuple[Path, ...]
    statistics: Statistics


def build_binaries(
    plan: Plan,
    tree: Mapping[str, Path],
    workspace: Workspace,
    cache: Cache,
    reporter: Reporter,
    *,
    unity: bool,
    jobs: int,
    context: str,
) -> Binaries:
    with reporter.step("Configuring"):
        configured = configure(plan, tree, workspace)
    with reporter.step(f"Compiling, {jobs} at a time"):
        statistics = compile_targets(
            workspace, [configured.library], cache, reporter, unity=unity, jobs=jobs, context=context
        )
        reporter.note(
            f"{statistics.files} files in {statistics.compiles} compiles, {statistics.cache_hits} cached"
        )
    folder = workspace.root / "finished"
    remove(folder)
    folder.mkdir()
    if "static" in plan.features:
        with reporter.step("Merging into one static library"):
            library, symbols = _static(plan, workspace, configured.library, folder)
        return Binaries(library, (), symbols, configured.headers, statistics)
    library = folder / configured.library
    symbols = _keep_symbols(plan, workspace, configured.library, library)
    _tool(
        workspace,
        workspace.toolchain.objcopy,
        "--strip-all",
        f"--add-gnu-debuglink={symbols}",
        configured.library,
        library,
    )
    aliases = sorted({configured.soname, "libonnxruntime.so"} - {configured.library})
    return Binaries(library, tuple(aliases), symbols, configured.headers, statistics)


def _static(plan: Plan, workspace: Workspace, shared: str, folder: Path) -> tuple[Path, Path]:
    """Link the shared library's inputs and the C++ runtime into one object that hides all but the API.

    Its protobuf and libstdc++ then cannot meet the application's own.
    """
    toolchain = workspace.toolchain
    exports = sorted(read_elf(workspace.root / shared).exports)
    inputs = [name for name in direct_inputs_of(workspace, shared) if name.endswith((".o", ".a"))]
    merged, member, library = folder / "merged.o", folder / "onnxruntime.o", folder / "libonnxruntime.a"
    _tool(
        workspace,
        *toolchain.c_command,
        *(["-fuse-ld=lld"] if toolchain.lld else []),
        *(["-flinker-output=nolto-rel"] if toolchain.family == "gcc" else []),
        "-r",
        "-nostdlib",
        # A section group that the application has too would be dropped, with our now-local symbols in it.
        # There is no --gc-sections, as with -r it makes lld drop the tables that exceptions need.
        "-Wl,--force-group-allocation",
        *(f"-Wl,--undefined={name}" for name in exports),
        "-Wl,--start-group",
        *inputs,
        "-l:libstdc++.a",
        "-Wl,--end-group",
        "-Wl,-z,noexecstack",
        "-o",
        merged,
    )
    symbols = _keep_symbols(plan, workspace, merged, library)
    # GNU objcopy makes a "unique" symbol local only once it is weak.
    weaken = ("--wildcard", "--weaken-symbol=_Z*")
    _tool(
        workspace,
        toolchain.objcopy,
        *weaken,
        "--remove-section=.llvm_addrsig",
        "--strip-debug",
        merged,
        member,
    )
    _tool(workspace, toolchain.objcopy, *(f"--keep-global-symbol={name}" for name in exports), member)
    _tool(workspace, toolchain.ar, "rcsD", library, member)
    return library, symbols


def _keep_symbols(plan: Plan, workspace: Workspace, linked: str | Path, library: Path) -> Path:
    symbols = library.with_name(f"{library.name}.debug")
    # The C++ runtime brings debug information of its own, several times the size of all the names.
    names_only = (
        []
        if "debug-info" in plan.features
        else ["--remove-section=.debug_*", "--remove-section=.rela.debug_*"]
    )
    _tool(workspace, workspace.toolchain.objcopy, "--only-keep-debug", *names_only, linked, symbols)
    return symbols


def _tool(workspace: Workspace, *arguments: str | Path) -> None:
    finished = process.run(arguments, cwd=workspace.root, env=workspace.environment, log=workspace.log)
    if not finished.ok:
        raise BuildError(
            "compile-failed",
            f"{Path(arguments[0]).name} failed:\n{first_error(finished.output)}",
            f"Try `--toolchain conda`, whose tools are known to work. The full log is {workspace.log}",
        )
