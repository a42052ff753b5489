"""The error codes and environment variables in the source, each with its line from meanings.toml."""

import ast
import functools
import re
import tomllib
from pathlib import Path

from ortbuild.pipeline.build_logic import PACKAGE
from ortbuild.util import errors

ERROR_CLASSES = {
    kind.exit_code: kind
    for kind in (
        errors.CheckFailed,
        errors.InputError,
        errors.MissingTool,
        errors.DownloadError,
        errors.BuildError,
    )
}
_STATUSES = {kind.__name__: kind.exit_code for kind in errors.OrtbuildError.__subclasses__()}
_MEANINGS = tomllib.loads(Path(__file__).with_name("meanings.toml").read_text(encoding="utf-8"))
# Those that ortbuild sets for its own programs, or that only locate another tool.
_INTERNAL = {"ORTBUILD_WORK", "ORTBUILD_VCVARS", "PATH", "PROGRAMFILES(X86)", "CONDA_EXE"}
_SETS_CMAKE_VARIABLES = PACKAGE / "compile/configure.py"


@functools.cache
def _nodes():
    files = sorted(PACKAGE.rglob("*.py"))
    return [(file, node) for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]


def _texts():
    return [(file, node.value) for file, node in _nodes() if isinstance(node, ast.Constant)]


def _first_arguments():
    """What is called or indexed, with the constant that it is given first."""
    for _, node in _nodes():
        if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            yield ast.unparse(node.func), node.args[0].value
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            yield ast.unparse(node.value), node.slice.value


def error_codes():
    """By exit status. A `Problem` gets its status from whoever raises it, so any will do for that."""
    listed = {int(status): causes for status, causes in _MEANINGS["exit"].items()}
    every = {code for causes in listed.values() for code in causes}
    lacking = {
        (code, called)
        for called, code in _first_arguments()
        if (called == "Problem" and code not in every)
        or (called in _STATUSES and code not in listed[_STATUSES[called]])
    }
    assert not lacking, f"meanings.toml lacks {sorted(lacking)}"
    texts = {text for _, text in _texts()}
    gone = {code for code in every if not {code, code.removeprefix("unknown-")} & texts}
    assert not gone, f"The source no longer has {sorted(gone)}"
    return listed


def variables():
    listed = {name for key in _MEANINGS["variables"] for name in key.split()}
    read = {name for called, name in _first_arguments() if called in ("os.environ", "os.environ.get")}
    read |= {
        text
        for file, text in _texts()
        if re.fullmatch(r"ORTBUILD_[A-Z_]*[A-Z]", str(text)) and file != _SETS_CMAKE_VARIABLES
    }
    assert not read - listed - _INTERNAL, f"meanings.toml lacks {sorted(read - listed - _INTERNAL)}"
    # A browser's variable is put together from its name.
    gone = {name for name in listed - read if name.startswith("ORTBUILD_")}
    gone -= {f"ORTBUILD_{str(text).upper()}" for _, text in _texts() if text in ("chromium", "firefox")}
    assert not gone, f"The source no longer reads {sorted(gone)}"
    return _MEANINGS["variables"]
