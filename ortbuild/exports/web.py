"""A folder for a web server or a bundler: WebAssembly builds, and the loader that chooses among them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from ortbuild.archive.licences import JOINED
from ortbuild.archive.read import read_record, refuse_namesakes, without_symbols
from ortbuild.archive.wasm import check_loader_replaceable, describe_build, script_kind, write_loader
from ortbuild.exports.unpacked import TEMPLATES, unpack_checked
from ortbuild.release.web_files import served_files
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import temporary_folder
from ortbuild.util.outputs import OutputKind

Build = dict[str, Any]
"""An entry of `builds.json`."""
_ENTRY = "index.mjs"
_TYPES = b'export * from "./loader.mjs";\n'


def export_web(
    archives: Sequence[Path], folder: Path, package: str = "", webgpu_script: str | None = None
) -> list[Build]:
    """Earlier builds stay in the folder, unlisted, for pages that are still open.

    `package` is the name that the folder will have in `node_modules`, and `webgpu_script` a path in it.
    """
    records = {archive: read_record(archive) for archive in without_symbols(archives)}
    if not_modules := [archive for archive, record in records.items() if not record.glue]:
        advice = "Build with `--platform wasm` and without `static`, or pass `--replaces onnxruntime-node`."
        raise InputError.of(
            Problem("not-a-module", f"{name} holds no WebAssembly module.", advice) for name in not_modules
        )
    refuse_namesakes(records)
    check_loader_replaceable(folder)
    entry, types = script_kind(TEMPLATES / _ENTRY), OutputKind.exactly("a script", _TYPES)
    entry.check_replaceable(folder / _ENTRY)
    types.check_replaceable(folder / "index.d.mts")
    builds = []
    for record, archive in {record.id: (record, archive) for archive, record in records.items()}.values():
        # A folder for each id, so that no cache can pair the glue of one build with the module of another.
        name = f"{record.variant}-{record.id[:12]}"
        with temporary_folder() as scratch:
            builds.append(describe_build(record, unpack_checked(archive, scratch)[1], f"{name}/"))
        for served, data in served_files(archive, record).values():
            OutputKind.exactly("the file of this build", data).write(folder / name / served, data)
    write_loader(folder, builds)
    types.write(folder / "index.d.mts", _TYPES)
    entry.write(folder / _ENTRY, _entry_script(folder, builds, package, webgpu_script).encode())
    return builds


def is_for_gpu(eps: Sequence[str]) -> bool:
    return bool({"jsep", "webgpu"} & set(eps))


def _entry_script(folder: Path, builds: Sequence[Build], package: str, webgpu_script: str | None) -> str:
    def address(path: str) -> str:
        """Bundlers look for exactly this form."""
        return f"at(new URL({json.dumps(f'./{path}')}, import.meta.url))"

    def listed(build: Build) -> str:
        # The glue has no hash here, as a bundler may minify it.
        files = [
            f"glue: {{ path: {address(build['glue']['path'])} }}",
            f"wasm: {{ ...{json.dumps(build['wasm'])}, path: {address(build['wasm']['path'])} }}",
        ]
        if (folder / (licences := PurePosixPath(build["glue"]["path"]).with_name(JOINED))).is_file():
            files.append(f"licenses: {address(str(licences))}")
        facts = {key: value for key, value in build.items() if key not in ("glue", "wasm")}
        return ",\n    ".join([f"  {{\n    ...{json.dumps(facts)}", *files]) + ",\n  },\n"

    plain = min(builds, key=_fitness_for_service_worker)
    glue = (folder / plain["glue"]["path"]).read_text(encoding="utf-8")
    values = {
        "package": package,
        "builds": f"[\n{''.join(map(listed, builds))}]",
        "webgpu": address(webgpu_script) if webgpu_script else "undefined",
        "embedded": f"{{ {json.dumps(plain['id'])}: {_as_function(glue)} }}",
    }
    template = (TEMPLATES / _ENTRY).read_text(encoding="utf-8")
    return re.sub(r"@(\w+)@", lambda match: values[match[1]], template)


def _fitness_for_service_worker(build: Build) -> tuple[bool, ...]:
    """Least for a build that runs in any current browser with neither threads nor a GPU."""
    features = build["features"]
    return is_for_gpu(build["eps"]), "relaxed-simd" in features, "simd" not in features, "threads" in features


def _as_function(glue: str) -> str:
    """A function that returns the glue's default export, with nothing left that a bundler would resolve."""
    body = re.sub(r"\bimport\(", "ortMeta.import(", glue.replace("import.meta", "ortMeta"))
    body = re.sub(r"\bexport default\b", "const ortFactory =", body)
    return f"async (ortMeta) => {{\n{body}\n; return ortFactory; }}"
