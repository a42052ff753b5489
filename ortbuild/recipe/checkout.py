"""What a tree of ONNX Runtime says of itself."""

import re
from pathlib import Path

from ortbuild.util.errors import InputError
from ortbuild.util.files import read_text

VERSION_FILE = "VERSION_NUMBER"
API_HEADER = "include/onnxruntime/core/session/onnxruntime_c_api.h"
DEPS_FILE = "cmake/deps.txt"
_SIZE_LIMIT = 10_000_000


def read_versions(folder: Path) -> tuple[str, int]:
    """The release number and the API version."""
    version = _search(folder, VERSION_FILE, r"\A\s*([0-9]{1,6}(?:\.[0-9]{1,6}){2})\b", "version number")
    api_version = _search(folder, API_HEADER, r"#\s*define\s+ORT_API_VERSION\s+([0-9]{1,6})", "API version")
    return version, int(api_version)


def read_deps(folder: Path) -> str:
    return _read(folder, DEPS_FILE)


def _read(folder: Path, name: str) -> str:
    if not (folder / name).is_file():
        raise _not_a_checkout(folder, f"it has no {name}")
    return read_text(folder / name, limit=_SIZE_LIMIT, what="source file")


def _search(folder: Path, name: str, pattern: str, what: str) -> str:
    found = re.search(pattern, _read(folder, name))
    if not found:
        raise _not_a_checkout(folder, f"its {name} holds no {what}")
    return found[1]


def _not_a_checkout(folder: Path, reason: str) -> InputError:
    return InputError(
        "not-a-checkout",
        f"{folder} is not a checkout of ONNX Runtime: {reason}.",
        f"Name the top folder of one, which holds {VERSION_FILE}.",
    )
