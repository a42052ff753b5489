"""The bindings in an archive, put together as their languages load them."""

import shutil
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.recipe.bindings import PYTHON
from ortbuild.util.files import write_text

BINDINGS_FOLDER = "share/bindings"
_TOOL_PACKAGES = ("quantization", "tools", "transformers")


def assemble_python(record: Record, top: Path, into: Path, name: str, *, tools: bool) -> Path:
    """Write the package `onnxruntime` of the distribution `name`. Its module holds the runtime."""
    source, package = top / BINDINGS_FOLDER / PYTHON / "onnxruntime", into / "onnxruntime"
    left_out = () if tools else _TOOL_PACKAGES
    shutil.copytree(source, package, ignore=lambda folder, _: left_out if Path(folder) == source else ())
    for library in (record.bindings[PYTHON], *record.libraries):
        shutil.copy(top / library, package / "capi")
    # Upstream's setup.py writes this, and the package reads it as it is imported.
    facts = {"package_name": name, "__version__": record.version}
    facts |= {"cuda_version": record.cuda.toolkit} if record.cuda else {}
    lines = (f"{key} = {value!r}\n" for key, value in facts.items())
    write_text(package / "capi/build_and_package_info.py", "".join(lines))
    return package
