"""`llvm-profdata`, which converts profiles for the clang that it comes with."""

from pathlib import Path

from ortbuild.toolchains.system import find_program
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util.errors import MissingTool

_NAME = "llvm-profdata"


def find_profdata(toolchain: Toolchain) -> Path:
    """The pinned toolchain need not be installed yet."""
    if toolchain.family != "clang":
        message = f"A profile needs clang, and this build would use {toolchain.identity['compiler']}."
        advice = "Name a clang with --toolchain, or leave out --optimize-for and --profile."
        raise MissingTool("wrong-compiler", message, advice)
    if toolchain.prefix:
        return toolchain.cxx.with_name(_NAME)
    if found := find_program(toolchain.cxx, _NAME):
        return found
    message = f"A profile needs {_NAME}, which was not found beside {toolchain.cxx}."
    raise MissingTool("missing-tool", message, "Install LLVM's tools, as with `apt-get install llvm`.")
