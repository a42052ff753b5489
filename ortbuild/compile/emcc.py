"""Compile with the clang behind emcc. That saves a start of Python a file, and suits ccache and headers."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ortbuild.compile.ninja import first_error
from ortbuild.compile.units import Command, Unit, parse_command, relative_to_work
from ortbuild.compile.workspace import Workspace
from ortbuild.util import process
from ortbuild.util.errors import BuildError

# Upstream asks for these everywhere. In WebAssembly they serve only dynamic linking, and cost size.
_DROPPED = ("-fPIC", "-fPIE")


def without_emcc(units: Sequence[Unit], workspace: Workspace) -> tuple[Unit, ...]:
    toolchain = workspace.toolchain

    @cache
    def translated(emcc: str, flags: tuple[str, ...], is_cxx: bool) -> Command:
        asked = [emcc, *(flag for flag in flags if flag not in _DROPPED), "--cflags"]
        finished = process.run(asked, cwd=workspace.root, env=workspace.environment, log=workspace.log)
        if not finished.ok:
            raise BuildError(
                "compile-failed",
                f"Emscripten refuses the flags of this build:\n{first_error(finished.output)}",
                f"Mend them in the recipe. The full log is {workspace.log}",
            )
        words = [
            f"--sysroot={toolchain.sysroot}" if word.startswith("--sysroot=") else word
            for word in shlex.split(finished.output.splitlines()[-1])
        ]
        clang = [str(toolchain.cxx if is_cxx else toolchain.cc), *toolchain.driver_flags]
        return parse_command([relative_to_work(word, workspace.root) for word in (*clang, *words)])

    def direct(unit: Unit) -> Unit:
        given = unit.command
        found = translated(given.compiler, given.flags, unit.language == "c++")
        defines = (*found.defines, *given.defines)
        return replace(
            unit, command=replace(given, compiler=found.compiler, flags=found.flags, defines=defines)
        )

    return tuple(map(direct, units))
