"""MIGraphX and HIP as Debian's unstable suite installs them below /usr."""

import hashlib
import lzma
import re
import subprocess
from pathlib import Path

import requests

from ortbuild.util.cache import Cache
from ortbuild.util.files import replacing
from ortbuild.util.reporter import Reporter

MIRROR = "http://deb.debian.org/debian"
PACKAGES = (
    *("migraphx-dev", "migraphx-tools", "libmigraphx-c-dev", "libmigraphx-c3"),
    *("libamdhip64-dev", "libamdhip64-6", "hipcc", "libamd-comgr-dev", "libhsa-runtime-dev"),
    *("libmiopen-dev", "librocblas-dev", "libhipblaslt-dev", "libhipblas-common-dev"),
)


def migraphx_sdk() -> Path:
    with Cache.default().locked("work", "migraphx-sdk", Reporter()) as folder:
        if not folder.is_dir():
            with replacing(folder) as scratch:
                _install(scratch)
    return folder / "usr"


def _install(root: Path) -> None:
    index = lzma.decompress(_get("dists/sid/main/binary-amd64/Packages.xz")).decode()
    for name in PACKAGES:
        entry = re.findall(rf"^Package: {name}\n(?:.+\n)+", index, re.MULTILINE)[-1]
        fields = dict(re.findall(r"^(\w+): (.*)", entry, re.MULTILINE))
        data = _get(fields["Filename"])
        assert hashlib.sha256(data).hexdigest() == fields["SHA256"]
        root.mkdir(exist_ok=True)
        (package := root / "package.deb").write_bytes(data)
        subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    # CMake insists that rocBLAS and others exist, which take 500 MB. Nothing links to them.
    for script in root.glob("usr/lib/*/cmake/*/*.cmake"):
        for name in re.findall(r'"\$\{_IMPORT_PREFIX\}/(lib/\S+\.(?:so|a)[\d.]*)"', script.read_text()):
            (root / "usr" / name).touch()
    # The C library's headers are beside the SDK's, and the build must not see them.
    (root / "usr/include/stdio.h").write_text("#error The host's C library\n")


def _get(path: str) -> bytes:
    response = requests.get(f"{MIRROR}/{path}", timeout=300)
    response.raise_for_status()
    return response.content
