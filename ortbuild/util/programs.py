"""The build tools that come with ortbuild, from their wheels."""

import sys
from pathlib import Path

import cmake
import ninja

EXE = ".exe" if sys.platform == "win32" else ""
CMAKE = Path(cmake.CMAKE_BIN_DIR) / f"cmake{EXE}"
NINJA = Path(ninja.BIN_DIR) / f"ninja{EXE}"
