"""A CMake option may hold a password for a download. It must not get into what is compiled."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ortbuild.compile.workspace import Workspace
from ortbuild.recipe.model import C_SUFFIXES
from ortbuild.util.errors import InputError
from ortbuild.util.urls import credentials

_SOURCE_SUFFIXES = (*C_SUFFIXES, ".h", ".hpp", ".inc", ".cu", ".cuh", ".m", ".mm", ".rc", ".def", ".js")
_FLAGS = re.compile(rb"^ +(?:DEFINES|INCLUDES|FLAGS|LINK_FLAGS) = .*", re.MULTILINE)
# CMake escapes a value for Ninja, for the shell or for C.
_ESCAPES = b"\\\"'$"


def refuse_compiled_secrets(options: Mapping[str, str], workspace: Workspace) -> None:
    """Call it between configuring and compiling, so that no object in a cache holds one either."""
    secrets = {
        secret.encode().translate(None, _ESCAPES): name
        for name, value in options.items()
        for secret in credentials(value)
    }
    if not secrets:
        return
    for place, data in _compiler_inputs(workspace.root):
        plain = data.translate(None, _ESCAPES)
        if name := next((name for secret, name in secrets.items() if secret in plain), None):
            raise InputError(
                "bad-recipe",
                f"cmake.{name} holds a password or token, and CMake put it into {place}. "
                "It would end up in the library.",
                "Take it out of the recipe.",
            )


def _compiler_inputs(root: Path) -> Iterator[tuple[str, bytes]]:
    yield "the compiler's flags", b"\n".join(_FLAGS.findall((root / "build.ninja").read_bytes()))
    for path in root.rglob("*"):
        if path.suffix in _SOURCE_SUFFIXES and path.is_file():
            yield path.name, path.read_bytes()
