"""The layout that Firefox's build takes: `onnxruntime-<triple>.tar.zst`, one folder with the libraries."""

import shutil
import tempfile
from pathlib import Path

from ortbuild.archive.read import SUFFIX, read_record
from ortbuild.archive.record import Record
from ortbuild.archive.write import pack
from ortbuild.exports.unpacked import unpack_checked
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.tables import arch_name, arch_row, platform_row
from ortbuild.util.errors import InputError

_LEVEL = 17


def triple(build: Plan | Record) -> str | None:
    system = "windows-gnu" if "mingw" in build.features else platform_row(build.platform).names.get("firefox")
    if not system or build.arch == "universal" or "static" in build.features:
        return None
    return f"{arch_name(build.arch, 'firefox')}-{system}{arch_row(build.arch).abi}"


def export_firefox(archive: Path, out: Path) -> Path:
    if not (target := triple(record := read_record(archive))):
        message = f"Firefox cannot use a {record.variant} build."
        advice = "Pass a shared library for one architecture of a desktop platform or Android."
        raise InputError("usage", message, advice)
    with tempfile.TemporaryDirectory() as scratch:
        top, folder = unpack_checked(archive, Path(scratch))[1], Path(scratch, "flat")
        folder.mkdir()
        for name in record.binaries:
            unversioned = platform_row(record.platform).library if name == record.library else None
            shutil.copyfile(top / name, folder / (unversioned or Path(name).name))
        return pack(folder, f"onnxruntime-{target}", None, out / f"onnxruntime-{target}{SUFFIX}", _LEVEL)
