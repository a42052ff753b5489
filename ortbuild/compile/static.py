"""Make one static library from the inputs of the shared one."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ortbuild.binary.elf import read_elf
from ortbuild.compile.binaries import run_tool
from ortbuild.compile.ninja import direct_inputs_of
from ortbuild.compile.symbols import extract_elf_symbols
from ortbuild.compile.workspace import SDK_LINKS, Workspace
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.tables import platform_row

_OBJECTS, _ARCHIVES = (".o", ".obj"), (".a", ".lib")
# A DLL's entry point, hook and version resource would clash with the application's.
_DLL_ONLY = re.compile(r"dllmain|delay_load_hook|\.rc\.")
_THREAD_FUNCTION = re.compile(r"_*(pthread|sched|sem)_\w+")
_SYSTEM_LIBRARY = re.compile(
    r"(?<!\S)(?:-l(\S+)|(?:\S*[\\/])?(\w+)\.lib\"?"
    r"|(-framework \w+)|-Wl,(-framework),(\w+)|\S*/lib(\w+)\.tbd\S?)(?!\S)"
)


@dataclass(frozen=True)
class StaticLibrary:
    library: Path
    symbols: tuple[Path, ...]
    link_libraries: tuple[str, ...]


def make_static_library(plan: Plan, workspace: Workspace, shared: str, folder: Path) -> StaticLibrary:
    inputs = [name for name in direct_inputs_of(workspace, shared) if name.endswith(_OBJECTS + _ARCHIVES)]
    if platform_row(plan.platform).static_runtime:
        return _prelink(plan, workspace, shared, inputs, folder)
    return _bundle(plan, workspace, shared, inputs, folder)


def _prelink(plan: Plan, workspace: Workspace, shared: str, inputs: list[str], folder: Path) -> StaticLibrary:
    """Link the inputs and the C++ runtime into one object that hides all but the API.

    Its protobuf and libstdc++ then cannot clash with the application's own.
    """
    toolchain, platform = workspace.toolchain, platform_row(plan.platform)
    objcopy = toolchain.programs["objcopy"]
    exports = sorted(read_elf(workspace.root / shared).exports)
    merged, member, library = folder / "merged.o", folder / "onnxruntime.o", folder / "libonnxruntime.a"
    run_tool(
        workspace,
        *toolchain.c_command,
        *toolchain.all_link_flags,
        *(["-flinker-output=nolto-rel"] if toolchain.family == "gcc" else []),
        "-r",
        "-nostdlib",
        # A section group that the application has too would be dropped, with our now-local symbols in it.
        # There is no --gc-sections, as with -r it makes lld drop the tables that exceptions need.
        "-Wl,--force-group-allocation",
        *(f"-Wl,--undefined={name}" for name in exports),
        "-Wl,--start-group",
        *inputs,
        *(f"-l:{name}" for name in platform.static_runtime),
        "-Wl,--end-group",
        "-Wl,-z,noexecstack",
        "-o",
        merged,
    )
    _require_thread_functions(workspace, merged)
    symbols = extract_elf_symbols(plan, workspace, merged, library)
    # GNU objcopy makes a "unique" symbol local only once it is weak.
    weaken = ("--wildcard", "--weaken-symbol=_Z*")
    run_tool(workspace, objcopy, *weaken, "--remove-section=.llvm_addrsig", "--strip-debug", merged, member)
    run_tool(workspace, objcopy, *(f"--keep-global-symbol={name}" for name in exports), member)
    run_tool(workspace, toolchain.programs["ar"], "rcsD", library, member)
    return StaticLibrary(library, (symbols,), tuple(platform.static_links))


def _require_thread_functions(workspace: Workspace, merged: Path) -> None:
    """libstdc++ refers to these weakly, so in a fully static program any that nothing else uses is null."""
    info = read_elf(merged)
    weak = [name for name in set(info.imports) - set(info.unversioned) if _THREAD_FUNCTION.fullmatch(name)]
    if not weak:
        return
    source, toolchain = merged.with_name("threads.s"), workspace.toolchain
    lines = [f".globl {name}" for name in sorted(weak)]
    source.write_text("\n".join([*lines, '.section .note.GNU-stack,"",%progbits\n']), encoding="utf-8")
    references, whole = merged.with_name("threads.o"), merged.with_name("whole.o")
    run_tool(workspace, *toolchain.c_command, "-c", source, "-o", references)
    link = (*toolchain.c_command, *toolchain.all_link_flags, "-r", "-nostdlib")
    run_tool(workspace, *link, merged, references, "-o", whole)
    whole.replace(merged)


def _bundle(plan: Plan, workspace: Workspace, shared: str, inputs: list[str], folder: Path) -> StaticLibrary:
    """Archive each object once. No symbol is hidden, as lld and MSVC cannot prelink Mach-O or COFF."""
    archives = [name for name in inputs if name.endswith(_ARCHIVES) and not Path(name).is_absolute()]
    built = [name for name in archives if Path(name).parts[0] != SDK_LINKS]
    members = (member for name in built for member in direct_inputs_of(workspace, name))
    direct = [name for name in inputs if not _DLL_ONLY.search(name)]
    objects = list(dict.fromkeys(name for name in (*direct, *members) if name.endswith(_OBJECTS)))
    programs, listing = workspace.toolchain.programs, folder / "objects.txt"
    if workspace.toolchain.family == "msvc":
        library = folder / "onnxruntime.lib"
        listing.write_text("".join(f'"{name}"\n' for name in objects), encoding="utf-8")
        output = f"/OUT:{folder.name}/{library.name}"
        run_tool(workspace, programs["ar"], "/NOLOGO", "/Brepro", output, f"@{folder.name}/{listing.name}")
        _blank_out(workspace.root, library)
    else:
        library = folder / ("onnxruntime" if platform_row(plan.platform).framework else "libonnxruntime.a")
        if libtool := programs.get("libtool"):
            run_tool(workspace, libtool, "-static", "-no_warning_for_no_symbols", "-o", library, *objects)
        else:
            run_tool(workspace, programs["ar"], "qcs", library, *objects)
    runtime = [] if workspace.toolchain.family == "msvc" else platform_row(plan.platform).static_links
    built_names = {Path(name).stem for name in built}
    system = (name for name in _system_libraries(workspace, shared) if name not in built_names)
    return StaticLibrary(library, (), tuple(dict.fromkeys([*system, *runtime])))


def _blank_out(work: Path, library: Path) -> None:
    """cl writes each object's absolute path into it. Underscores of the same length move nothing."""
    parts = (re.escape(os.fsencode(part.strip("\\/"))) for part in work.parts)
    folder = re.compile(rb"(?:[a-z]:)?" + rb"[\\/]".join(parts), re.IGNORECASE)
    library.write_bytes(folder.sub(lambda match: b"_" * len(match[0]), library.read_bytes()))


def _system_libraries(workspace: Workspace, shared: str) -> list[str]:
    text = (workspace.root / "build.ninja").read_text(encoding="utf-8")
    step = re.search(
        rf"^build {re.escape(shared)}[ :].*\n(?:  .*\n)*?  LINK_LIBRARIES = (.*)", text, re.MULTILINE
    )
    return [" ".join(filter(None, parts)) for parts in _SYSTEM_LIBRARY.findall(step[1] if step else "")]
