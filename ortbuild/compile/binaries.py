"""The output of the compile stage, and helpers for the steps after the link."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ortbuild.compile.compiler import Statistics
from ortbuild.compile.failures import first_error
from ortbuild.compile.workspace import Workspace
from ortbuild.util import process
from ortbuild.util.errors import BuildError
from ortbuild.util.files import remove


@dataclass(frozen=True)
class Binaries:
    library: Path
    symbols: tuple[Path, ...]
    headers: tuple[Path, ...]
    statistics: Statistics
    aliases: tuple[str, ...] = ()
    """The names of symbolic links to the library."""
    glue: Path | None = None
    """The JavaScript that loads a WebAssembly module."""
    providers: tuple[Path, ...] = ()
    import_library: Path | None = None
    link_libraries: tuple[str, ...] = ()
    """The other libraries that a user of the static library must link, as CMake names them."""
    breakpad: Path | None = None
    """A folder of symbol files."""
    bindings: Mapping[str, Path] = field(default_factory=dict)
    """The native module of each binding."""
    binding_files: Path | None = None
    """A folder with the rest of each, under its name."""


def empty_folder(workspace: Workspace, name: str) -> Path:
    folder = workspace.root / name
    remove(folder)
    folder.mkdir()
    return folder


def run_tool(workspace: Workspace, *arguments: str | Path) -> None:
    finished = process.run(arguments, cwd=workspace.root, env=workspace.environment, log=workspace.log)
    if not finished.ok:
        raise BuildError(
            "compile-failed",
            f"{Path(arguments[0]).name} failed:\n{first_error(finished.output)}",
            f"Check that the toolchain's tools come from one release. The full log is {workspace.log}",
        )
