"""Join the archives of a universal build's slices."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ortbuild.archive.apple import FRAMEWORK, XCFRAMEWORK, fat_file, slice_name, write_xcframework_index
from ortbuild.archive.package import write_package_files
from ortbuild.archive.privacy import write_privacy_manifest
from ortbuild.archive.read import symbols_of, unpack_archive, unpack_symbols
from ortbuild.archive.record import Record
from ortbuild.recipe.tables import platform_row
from ortbuild.util.files import remove

_Slice = tuple[Record, Path]


def join(record: Record, archives: Sequence[Path], staging: Path) -> Record:
    """Fill `archive` and `symbols` below `staging`. Returns `record` with the paths of its libraries."""
    slices = [unpack_archive(archive, staging / "slices") for archive in archives]
    top = staging / "archive"
    for _, folder in slices:
        # The slices' licences can differ, as their dependencies do.
        shutil.copytree(folder / "licenses", top / "licenses", dirs_exist_ok=True)
    for name in ("include", "share"):
        shutil.copytree(slices[0][1] / name, top / name)
    shutil.copytree(slices[0][1] / "lib", top / "lib", symlinks=True)
    if platform_row(record.platform).framework:
        library, *others = _write_frameworks(slices, top)
    else:
        library, others = slices[0][0].library, []
        for name in (library, *slices[0][0].bindings.values()):
            (top / name).write_bytes(fat_file([(part.arch, (at / name).read_bytes()) for part, at in slices]))
    link_libraries = dict.fromkeys(name for part, _ in slices for name in part.link_libraries)
    parts = [part for part, _ in slices]
    record = record.model_copy(
        update={
            "library": library,
            "libraries": tuple(others),
            "bindings": parts[0].bindings,
            "link_libraries": tuple(link_libraries),
            "plain": any(part.plain for part in parts),
            "sources": tuple({source.name: source for part in parts for source in part.sources}.values()),
            "patches": tuple(dict.fromkeys(patch for part in parts for patch in part.patches)),
            "skipped_patches": tuple(
                dict.fromkeys(patch for part in parts for patch in part.skipped_patches)
            ),
        }
    )
    write_package_files(record, top)
    (staging / "symbols").mkdir()
    for archive, (part, _) in zip(archives, slices, strict=True):
        name = f"{part.arch}-simulator" if "simulator" in part.features else part.arch
        unpack_symbols(symbols_of(archive), part, staging / "symbols" / name)
    return record


def _fat(slices: Sequence[_Slice]) -> bytes:
    return fat_file([(part.arch, (folder / part.library).read_bytes()) for part, folder in slices])


def _write_frameworks(slices: Sequence[_Slice], top: Path) -> list[str]:
    """Write one framework for devices and one for the simulator, as both have an arm64 slice."""
    remove(top / XCFRAMEWORK)
    groups: dict[bool, list[_Slice]] = defaultdict(list)
    for part, folder in slices:
        groups["simulator" in part.features].append((part, folder))
    libraries = []
    for simulator, group in groups.items():
        name = slice_name((part.arch for part, _ in group), simulator=simulator)
        library = f"{XCFRAMEWORK}/{name}/{FRAMEWORK}/onnxruntime"
        first, folder = group[0]
        shutil.copytree((folder / first.library).parent, (top / library).parent)
        (top / library).write_bytes(_fat(group))
        write_privacy_manifest(top / library)
        libraries.append(library)
    write_xcframework_index(top / XCFRAMEWORK)
    return libraries
