"""Time `ortbuild audit` on Microsoft's six libraries in onnxruntime-node: python -m benchmarks.audit"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from pathlib import Path

from ortbuild.cli.tables import text_table
from tests.references.microsoft import (
    microsoft_node_library,
)

_RUNS = 3


def _seconds(library: Path) -> float:
    started = time.monotonic()
    status = subprocess.run(
        [sys.executable, "-m", "ortbuild", "audit", library], capture_output=True
    ).returncode
    if status not in (0, 1):
        raise SystemExit(f"{library} was not read")
    return time.monotonic() - started


def main() -> None:
    rows = [("Library", "Bytes", "Seconds")]
    for system in ("linux", "darwin", "win32"):
        for cpu in ("x64", "arm64"):
            library = microsoft_node_library(system, cpu)
            median = statistics.median(_seconds(library) for _ in range(_RUNS))
            rows.append((f"{system} {cpu}", f"{library.stat().st_size:,}", f"{median:.2f}"))
    print(text_table(rows))


if __name__ == "__main__":
    main()
