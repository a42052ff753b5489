"""What a binding needs besides its native module, and a check of that module's link."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from ortbuild.binary.formats import parse_binary
from ortbuild.compile.failures import RecurringFailure
from ortbuild.compile.workspace import Workspace
from ortbuild.recipe.bindings import JAVA, PYTHON
from ortbuild.recipe.plan import RUNTIME
from ortbuild.util.errors import summarize

_SHARING_PATCH = "python-shares-objects.patch"
# Upstream's rules copy these into the package. The archive has each of them elsewhere.
_COPIES = shutil.ignore_patterns(
    "*.so", "*.so.*", "*.dylib", "*.dll", "*.pyd", "LICENSE", "ThirdPartyNotices.txt"
)


def collect_binding_files(names: Iterable[str], workspace: Workspace, folder: Path) -> Path:
    if PYTHON in names:
        shutil.copytree(workspace.root / "onnxruntime", folder / PYTHON / "onnxruntime", ignore=_COPIES)
        shutil.copy(workspace.sources / RUNTIME / "requirements.txt", folder / PYTHON)
    if JAVA in names:
        shutil.copytree(workspace.root / "java/classes", folder / JAVA)
    return folder


def check_type_information(module: Path) -> None:
    """A Python module takes symbols from the interpreter, so its link lets any be undefined."""
    (part,) = parse_binary(module.read_bytes(), module.name)
    bound = {name for names in part.takes.values() for name in names}
    undefined = part.unversioned if part.format == "ELF" else sorted(set(part.imports) - bound)
    if missing := [name for name in undefined if name.startswith("_ZTI")]:
        error = RecurringFailure(
            "compile-failed",
            f"{module.name} needs type information that the runtime lacks: {summarize(missing, 3)}.",
            "Pass -D onnxruntime_DISABLE_RTTI=OFF.",
        )
        error.culprit = _SHARING_PATCH
        raise error
