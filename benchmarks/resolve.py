"""Time `ortbuild manifest resolve` on 10,000 entries: python -m benchmarks.resolve"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

from ortbuild import client
from ortbuild.util.files import shipped

_ENTRIES, _RUNS = 10_000, 9
_TARGETS = [
    (platform, arch)
    for platform in ("linux", "macos", "windows", "android", "ios")
    for arch in ("x86_64", "aarch64")
]


def write_manifest(file: Path) -> None:
    """Ten targets for each of a thousand releases."""
    manifest = json.loads((shipped("manifests") / "example.json").read_bytes())
    first = manifest["signed"]["entries"][0]
    manifest["signed"]["hosts"] = {"app": {"scheme": "semver"}}
    manifest["signed"]["entries"] = [
        first
        | {"id": f"{at:064x}", "host": "app", "versions": f">={at // 10},<{at // 10 + 1}"}
        | {"requires": first["requires"] | dict(zip(("platform", "arch"), _TARGETS[at % 10], strict=True))}
        for at in range(_ENTRIES)
    ]
    file.write_text(json.dumps(manifest, indent=2), encoding="utf-8")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_manifest(file := Path(scratch, "manifest.json"))
        command = [sys.executable, "-m", "ortbuild", "manifest", "resolve", str(file), "--json"]
        command += ["--host=app", "--version=500.1.0", "--platform=linux", "--arch=x86_64"]
        ways = {
            "The command": lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL),
            "client.resolve": lambda: client.resolve(
                file, host="app", version="500.1.0", platform="linux", arch="x86_64"
            ),
        }
        for name, way in ways.items():
            times = timeit.repeat(way, "import gc; gc.enable()", number=1, repeat=_RUNS)
            print(f"{name}: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    main()
