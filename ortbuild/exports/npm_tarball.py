"""Tarballs that npm installs, and the packages of upstream's that they stand in for."""

import gzip
import io
import re
import tarfile
import zlib
from pathlib import Path
from typing import Any

from ortbuild.archive.write import MTIME
from ortbuild.exports.unpacked import files_below
from ortbuild.util.errors import InputError
from ortbuild.util.files import replacing, write_json
from ortbuild.util.outputs import OutputKind

_NAME = r"(@[a-z0-9][a-z0-9._-]*/)?[a-z0-9][a-z0-9._-]{0,200}"
_VERSION = r"(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?"


def check_name(name: str, version: str | None) -> None:
    if not re.fullmatch(_NAME, name):
        raise InputError("usage", f"{name!r} cannot name an npm package.", "Write it like @acme/onnxruntime.")
    if version and not re.fullmatch(_VERSION, version):
        raise InputError("usage", f"{version!r} is not an npm version.", "Write it like 1.21.0-acme.2.")


def release_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def write_tarball(folder: Path, package: dict[str, Any], into: Path) -> Path:
    """`package` becomes the folder's `package.json`."""
    write_json(folder / "package.json", package)
    tarball = into / f"{package['name'].lstrip('@').replace('/', '-')}-{package['version']}.tgz"
    OutputKind("an npm package", _is_export).check_replaceable(tarball)
    with (
        replacing(tarball) as scratch,
        scratch.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
    ):
        for name, path in files_below(folder, "package/").items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = path.stat().st_size, MTIME
            tar.addfile(member, io.BytesIO(path.read_bytes()))
    return tarball


def _is_export(tarball: Path) -> bool:
    try:
        with tarfile.open(tarball, "r:gz") as tar:
            return tar.getmember("package/package.json").mtime == MTIME
    except (tarfile.TarError, KeyError, EOFError, zlib.error, gzip.BadGzipFile):
        return False
