"""Arrange the folder that becomes an archive."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

from ortbuild.archive.apple import (
    FRAMEWORK,
    XCFRAMEWORK,
    slice_name,
    write_framework,
    write_xcframework_index,
)
from ortbuild.archive.bindings import BINDINGS_FOLDER
from ortbuild.archive.licences import part_for
from ortbuild.archive.package import LICENCE_NAME, TEMPLATES, write_package_files
from ortbuild.archive.privacy import write_privacy_manifest
from ortbuild.archive.record import Record, SkippedPatchRecord
from ortbuild.archive.wasm import describe_build, write_loader
from ortbuild.binary.formats import parse_binary
from ortbuild.compile.binaries import Binaries
from ortbuild.recipe.conflicts import rows_of
from ortbuild.recipe.kernels import KERNELS_FILE
from ortbuild.recipe.plan import PROTOC, RUNTIME, Plan
from ortbuild.recipe.tables import platform_row, tables
from ortbuild.recipe.target import Target
from ortbuild.sources.model_limits import LIMITS_FILE, read_limits
from ortbuild.sources.registries import read_kernels
from ortbuild.sources.tree import SourceTree
from ortbuild.util.files import write_bytes, write_text
from ortbuild.util.reporter import Reporter


def lay_out(
    plan: Plan, record: Record, tree: SourceTree, binaries: Binaries, folder: Path, reporter: Reporter
) -> Record:
    """Returns `record` with the places of its libraries, and the sources and patches that were used."""
    home = "lib"
    if platform_row(plan.platform).framework:
        home = f"{XCFRAMEWORK}/{slice_name([plan.arch], simulator='simulator' in plan.features)}/{FRAMEWORK}"
        write_framework(folder / home, record, binaries.headers)
        write_xcframework_index(folder / XCFRAMEWORK)

    def placed(file: Path) -> str:
        _copy(file, folder / home)
        return f"{home}/{file.name}"

    record = record.model_copy(
        update={
            "library": placed(binaries.library),
            "libraries": tuple(map(placed, binaries.providers)),
            "bindings": {name: placed(module) for name, module in binaries.bindings.items()},
            "import_library": binaries.import_library and placed(binaries.import_library),
            "glue": binaries.glue and placed(binaries.glue),
            "link_libraries": binaries.link_libraries,
            **_inputs_used(record, tree),
        }
    )
    if platform_row(plan.platform).framework:
        write_privacy_manifest(folder / record.library)
    if record.cuda:
        cuda = record.cuda.model_copy(update={"libraries": _vendor_libraries("cuda", binaries)})
        record = record.model_copy(update={"cuda": cuda})
    _copy_licences(plan, tree, folder / "licenses", reporter)
    if record.is_plugin:
        return record
    for alias in binaries.aliases:
        (folder / home / alias).symlink_to(binaries.library.name)
    if binaries.binding_files:
        shutil.copytree(binaries.binding_files, folder / BINDINGS_FOLDER)
    for header in binaries.headers:
        _copy(header, folder / "include/onnxruntime")
    if binaries.glue:
        write_loader(folder / "lib", [describe_build(record, folder, "")])
    else:
        write_package_files(record, folder)
    write_text(folder / KERNELS_FILE, json.dumps(read_kernels(plan, tree.folder(RUNTIME), reporter)) + "\n")
    limits = read_limits(tree.folders)
    write_text(folder / LIMITS_FILE, json.dumps(limits and asdict(limits)) + "\n")
    return record


def lay_out_symbols(binaries: Binaries, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for file in binaries.symbols:
        _copy(file, folder / "lib")
    if binaries.breakpad:
        _copy(binaries.breakpad, folder)


def _inputs_used(record: Record, tree: SourceTree) -> dict[str, object]:
    statuses = {(result.name, result.source): result.status for result in tree.results}
    patches = [
        (patch, "build-failed" if patch.name in tree.left_out else statuses[patch.name, patch.source])
        for patch in record.patches
        if patch.source in tree.folders
    ]
    return {
        "sources": tuple(tree.pins[name] for name in tree.folders),
        "patches": tuple(patch for patch, status in patches if status == "applies"),
        "skipped_patches": tuple(
            SkippedPatchRecord(name=patch.name, source=patch.source, reason=status)
            for patch, status in patches
            if status != "applies"
        ),
    }


def _vendor_libraries(ep: str, binaries: Binaries) -> tuple[str, ...]:
    row = tables().eps[ep]
    files = (binaries.library, *binaries.providers)
    own = (file for file in files if any(each.target in file.name for each in row.libraries))
    return row.links_among(
        name for file in own for info in parse_binary(file.read_bytes(), file.name) for name in info.needed
    )


def _copy_licences(plan: Plan, tree: SourceTree, folder: Path, reporter: Reporter) -> None:
    folder.mkdir()
    for _, row in rows_of(Target.of(plan)):
        for notice in row.notices:
            _copy(TEMPLATES / notice, folder)
    for name, top in tree.folders.items():
        source = tree.sources[name]
        # An empty source and the host's protobuf compiler put nothing into the library.
        if source.origin is None or name.startswith(PROTOC):
            continue
        named = [top / path for path in source.licences]
        licences = named or [path for path in top.iterdir() if LICENCE_NAME.match(path.name)]
        for licence in filter(Path.exists, licences):
            _copy(licence, folder / name)
            if licence.is_file():
                write_bytes(folder / name / licence.name, part_for(name, licence.read_bytes()))
        if missing := [path.name for path in named if not path.exists()]:
            reporter.note(f"The archive lacks the licence file {', '.join(missing)}, as {name} has none")
        elif not licences:
            reporter.note(
                f"No licence file was found in {name}. List its `licences` under [dependencies.{name}]"
            )


def _copy(file: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if file.is_dir():
        shutil.copytree(file, folder / file.name)
    else:
        shutil.copy(file, folder)
