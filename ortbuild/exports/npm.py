"""WebAssembly modules and the loader, as a tarball that npm installs."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortbuild.archive.read import read_record, without_symbols
from ortbuild.archive.record import Record
from ortbuild.exports.npm_tarball import check_name, release_of, write_tarball
from ortbuild.exports.unpacked import TEMPLATES
from ortbuild.exports.web import Build, export_web, is_for_gpu
from ortbuild.util.errors import InputError
from ortbuild.util.files import temporary_folder, write_text
from ortbuild.verify.web.package import WEB_PACKAGE, browser_script, web_package_version


def export_npm(
    archives: Sequence[Path],
    into: Path,
    name: str | None,
    version: str | None,
    replaces: str | None = None,
    web_package: Path | None = None,
) -> tuple[Path, list[Build]]:
    """With `replaces`, or under that name, the package has the interface of onnxruntime-web."""
    name = name or replaces or "onnxruntime-wasm"
    is_stand_in = WEB_PACKAGE in (replaces, name)
    check_name(name, version)
    records = [read_record(archive) for archive in without_symbols(archives)]
    script = _webgpu_script(records, web_package, is_required=is_stand_in)
    with temporary_folder() as folder:
        builds = export_web(
            archives, folder, WEB_PACKAGE if is_stand_in else name, script.name if script else None
        )
        if script:
            shutil.copyfile(script, folder / script.name)
        version = version or str(builds[0]["version"])
        package = {
            "name": name,
            "version": version,
            "description": "ONNX Runtime: " + ", ".join(str(build["variant"]) for build in builds),
            "license": "MIT",
            "type": "module",
            "engines": {"node": ">=20.16"},
            "exports": {".": {"types": "./index.d.mts", "default": "./index.mjs"}, "./*": "./*"},
        }
        if is_stand_in:
            package |= _add_stand_in(folder, records)
        return write_tarball(folder, package, into), builds


def _webgpu_script(records: Sequence[Record], package: Path | None, *, is_required: bool) -> Path | None:
    """The script of onnxruntime-web that drives the builds for a GPU."""
    gpu = [record for record in records if is_for_gpu(record.eps)]
    if not package:
        if gpu and is_required:
            raise InputError(
                "usage",
                f"{gpu[0].variant} needs the WebGPU script of the package that it would replace.",
                f"Run `npm install {WEB_PACKAGE}@{gpu[0].version}` elsewhere, and pass --web-package.",
            )
        return None
    version = web_package_version(package)
    scripts = {package / browser_script([*record.eps, *record.features]) for record in gpu}
    if len(scripts) != 1:
        message = f"--web-package serves one kind of WebGPU build, and these archives have {len(scripts)}."
        raise InputError("usage", message, "Leave out that option, or change the archives.")
    (script,) = scripts
    if others := [
        each for each in gpu if release_of(each.version) != release_of(version) or not script.is_file()
    ]:
        message = f"{WEB_PACKAGE} {version} cannot drive {others[0].stem}."
        raise InputError("usage", message, f"Install {WEB_PACKAGE}@{others[0].version}.")
    return script


def _add_stand_in(folder: Path, records: Sequence[Record]) -> dict[str, Any]:
    """Returns its keys for `package.json`."""
    if len(releases := sorted({release_of(record.version) for record in records})) > 1:
        message = f"A stand-in has the interface of one release, and these are {' and '.join(releases)}."
        raise InputError("usage", message, "Pass the archives of one.")
    entry = {"types": f"./{WEB_PACKAGE}.d.mts", "default": f"./{WEB_PACKAGE}.mjs"}
    shutil.copyfile(TEMPLATES / entry["default"], folder / entry["default"])
    write_text(folder / entry["types"], 'export * from "onnxruntime-common";\n')
    return {
        "dependencies": {"onnxruntime-common": f"~{releases[0]}.0"},
        "types": entry["types"],
        "exports": dict.fromkeys((".", "./all", "./jspi", "./wasm", "./webgpu"), entry) | {"./*": "./*"},
    }
