"""A stand-in for onnxruntime-node: upstream's scripts and add-on, with these builds' libraries."""

import os
import posixpath
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortbuild.archive.record import Record
from ortbuild.audit.consumers import needed_runtime, read_consumer, symbol_faults
from ortbuild.audit.resolution import slice_for
from ortbuild.binary.formats import parse_binary
from ortbuild.exports.npm_tarball import check_name, release_of, write_tarball
from ortbuild.exports.unpacked import unpack_by_target
from ortbuild.exports.web import Build
from ortbuild.recipe.tables import tables
from ortbuild.util import process
from ortbuild.util.errors import CheckFailed, DownloadError, InputError, MissingTool
from ortbuild.util.files import temporary_folder
from ortbuild.util.secrets import scrub
from ortbuild.util.unpack import unpack
from ortbuild.verify.web.package import read_npm_package

NODE_PACKAGE = "onnxruntime-node"
_PLATFORMS = {"linux": "linux", "macos": "darwin", "windows": "win32"}
_ARCHES = {"x86_64": "x64", "aarch64": "arm64", "x86": "ia32"}
_KEPT_KEYS = ("license", "main", "types", "engines")
_INSTALLED = f"Run `npm install --ignore-scripts {NODE_PACKAGE}@VERSION` elsewhere, and pass --node-package."


def export_node(
    archives: Sequence[Path], into: Path, name: str | None, version: str | None, upstream: Path | None
) -> tuple[Path, list[Build]]:
    """`upstream` is the installed package. By default npm downloads it."""
    check_name(name := name or NODE_PACKAGE, version)
    with temporary_folder() as scratch:
        builds = unpack_by_target(archives, scratch / "builds", "a package for Node", _PLATFORMS)
        records = list({record.id: record for record, _ in builds.values()}.values())
        upstream = upstream or _download(records[0].version, scratch)
        original = read_npm_package(upstream, NODE_PACKAGE)
        if release_of(original["version"]) != release_of(records[0].version):
            message = f"{upstream} is version {original['version']}, and the builds are {records[0].version}."
            raise InputError("usage", message, _INSTALLED)
        folder = scratch / "package"
        shutil.copytree(upstream / "dist", folder / "dist", ignore=shutil.ignore_patterns("*.map"))
        for (platform, arch), (record, top) in builds.items():
            add_ons = list(upstream.glob(f"bin/*/{_PLATFORMS[platform]}/{_ARCHES.get(arch)}/*.node"))
            if len(add_ons) != 1:
                message = f"{NODE_PACKAGE} {original['version']} has no add-on for {platform} {arch}."
                raise InputError("usage", message, "Leave out that build.")
            _add_build(record, top, add_ons[0], folder / add_ons[0].parent.relative_to(upstream))
            shutil.copytree(top / "licenses", folder / "licenses", dirs_exist_ok=True)
        package: dict[str, Any] = {
            "name": name,
            "version": version or original["version"],
            "description": "ONNX Runtime: " + ", ".join(record.variant for record in records),
            **{key: value for key, value in original.items() if key in _KEPT_KEYS},
            # Upstream's other dependencies serve its download at install.
            "dependencies": {"onnxruntime-common": original["version"]},
        }
        tarball = write_tarball(folder, package, into)
    return tarball, [{"id": each.id, "variant": each.variant, "version": each.version} for each in records]


def _download(version: str, scratch: Path) -> Path:
    if not (npm := shutil.which("npm")):
        raise MissingTool(
            "missing-tool", f"npm, which downloads {NODE_PACKAGE}, was not found.", "Install Node.js."
        )
    command = [npm, "pack", "--ignore-scripts", "--loglevel=error", f"{NODE_PACKAGE}@{version}"]
    # Its settings for registries and proxies may be in any variable, or in this folder's .npmrc.
    finished = process.run([*command, "--pack-destination", scratch], env=os.environ)
    if not finished.ok:
        message = f"npm cannot download {NODE_PACKAGE} {version}: {scrub(finished.output.strip())[:400]}"
        raise DownloadError("download-failed", message, _INSTALLED)
    unpack(next(scratch.glob("*.tgz")), scratch / "upstream")
    return scratch / "upstream"


def _add_build(record: Record, top: Path, add_on: Path, folder: Path) -> None:
    part = read_consumer(add_on)[0]
    library = slice_for(parse_binary((top / record.library).read_bytes(), record.library), part)
    if not library or not (needed := needed_runtime(part)):
        raise InputError("usage", f"{add_on} does not load a {record.variant} library.", _INSTALLED)
    faults = list(symbol_faults(part, library, record))
    original = add_on.with_name(posixpath.basename(needed))
    if any(each.startswith("#") for each in part.takes.get(needed, ())):
        faults = _ordinal_faults(original, part.takes[needed], library.exports)
    if faults:
        message = f"Upstream's add-on would not load with {record.stem}: {'; '.join(faults)}."
        raise CheckFailed("check-failed", message, "Change the build, and export again.")
    folder.mkdir(parents=True)
    shutil.copyfile(top / record.library, folder / original.name)
    vendors = (name for ep in record.eps if ep in tables().eps for name in tables().eps[ep].preload)
    beside = filter(Path.is_file, (add_on.with_name(name) for name in vendors))
    for file in (add_on, *(top / name for name in record.libraries), *beside):
        shutil.copyfile(file, folder / file.name)


def _ordinal_faults(original: Path, ordinals: Sequence[str], exports: Sequence[str]) -> list[str]:
    """A DLL of upstream's numbers its exports in the order of their names."""
    (theirs,) = parse_binary(original.read_bytes(), str(original))
    numbered, own = (dict(enumerate(sorted(names), 1)) for names in (theirs.exports, exports))
    numbers = [int(each[1:]) for each in ordinals if each.startswith("#")]
    if all(own.get(number) == numbered.get(number) for number in numbers):
        return []
    eps = [ep for ep, row in tables().eps.items() if row.append in theirs.exports]
    return [
        f"it takes functions by number, so the providers with functions of their own must be {', '.join(eps)}"
    ]
