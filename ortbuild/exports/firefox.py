"""The layout that Firefox's build takes: `onnxruntime-<triple>.tar.zst`, one folder with the libraries."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

from ortbuild.archive.read import SUFFIX, read_record
from ortbuild.archive.record import Record
from ortbuild.archive.write import pack
from ortbuild.exports.unpacked import unpack_whole
from ortbuild.recipe.plan import Plan
from ortbuild.util.errors import InputError

_LEVEL = 17
_SYSTEMS = {
    "linux": ("linux-gnu", "libonnxruntime.so"),
    "android": ("linux-android", "libonnxruntime.so"),
    "macos": ("apple-darwin", "libonnxruntime.dylib"),
    "windows": ("windows-msvc", "onnxruntime.dll"),
}


def triple(build: Plan | Record) -> str | None:
    if build.platform not in _SYSTEMS or build.arch == "universal" or "static" in build.features:
        return None
    system = "windows-gnu" if "mingw" in build.features else _SYSTEMS[build.platform][0]
    return f"{'i686' if build.arch == 'x86' else build.arch}-{system}{'eabi' * (build.arch == 'arm')}"


def export_firefox(archive: Path, out: Path) -> Path:
    if not (target := triple(record := read_record(archive))):
        message = f"Firefox has no place for a {record.variant} build."
        raise InputError(
            "usage", message, "Give a shared library for one architecture of a desktop or Android."
        )
    with tempfile.TemporaryDirectory() as scratch:
        top, folder = unpack_whole(archive, Path(scratch))[1], Path(scratch, "flat")
        folder.mkdir()
        for name in record.binaries:
            plain = _SYSTEMS[record.platform][1] if name == record.library else Path(name).name
            shutil.copyfile(top / name, folder / plain)
        return pack(folder, f"onnxruntime-{target}", None, out / f"onnxruntime-{target}{SUFFIX}", _LEVEL)
