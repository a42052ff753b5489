"""Arrange an unpacked package as an archive. The id of an import covers this module and its imports."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from ortbuild.archive.package import LICENCE_NAME, write_package_files
from ortbuild.archive.record import Record
from ortbuild.archive.write import write_archive, write_symbols
from ortbuild.pipeline.importing.contents import PackagedLibrary, find_library, library_name, read_parts
from ortbuild.pipeline.importing.describe import describe
from ortbuild.recipe.plan import RUNTIME, Plan
from ortbuild.recipe.tables import platform_row
from ortbuild.size.report import write_summary
from ortbuild.util.files import hash_file
from ortbuild.util.link_copies import LINKS_ARE_COPIES
from ortbuild.util.reporter import Reporter

_BINDING = re.compile(
    r".*\.(py|pyi|pyc|pyd|node|md|typed|jar)|.*\.(cpython-[\w-]+|abi3)\.so|.*4j_jni\..*", re.I
)
_SYMBOLS = (".pdb", ".debug", ".dsym")
# A package that has no licence file still names its licence in one of these.
_METADATA = ("*.dist-info/METADATA", "package.json", "*.nuspec")


def repack(plan: Plan, build_id: str, top: Path, staging: Path, out: Path, reporter: Reporter) -> Path:
    """Write the archive and its symbols into `out`."""
    assert plan.imports
    library = find_library(top, plan, plan.imports.file)
    folder, symbols = staging / "archive", staging / "symbols"
    beside = sorted(library.path.parent.iterdir(), key=lambda path: (-len(path.name), path.name))
    (symbols / "lib").mkdir(parents=True)
    for path in (path for path in beside if path.suffix.lower() in _SYMBOLS):
        (shutil.copytree if path.is_dir() else shutil.copyfile)(path, symbols / "lib" / path.name)
    files, links = _distinct([path for path in beside if _is_needed(path)], library)
    # A library for another processor, such as a DSP, is data to this one.
    machines = {(part.format, part.machine) for part in library.parts}
    parts = {path.name: read_parts(path) for path in files if path.suffix.lower() != ".lib"}
    shipped = {
        name: each for name, each in parts.items() if each and (each[0].format, each[0].machine) in machines
    }
    record = describe(plan, build_id, top, library, shipped)

    (folder / "lib").mkdir(parents=True)
    for path in files:
        shutil.copyfile(path, folder / "lib" / path.name)
    main = links.get(library.path.name, library.path.name)
    sonames = {Path(each[0].soname).name: name for name, each in shipped.items() if each[0].soname}
    usual = {} if record.is_plugin else {platform_row(plan.platform).library or main: main}
    if not platform_row(plan.platform).is_windows:
        links = {name: to for name, to in (usual | sonames | links).items() if name not in parts}
    for name, to in links.items():
        link = folder / "lib" / name
        shutil.copyfile(link.with_name(to), link) if LINKS_ARE_COPIES else link.symlink_to(to)
    import_library = f"lib/{RUNTIME}.lib"
    record = record.model_copy(
        update={
            "library": f"lib/{main}",
            "libraries": tuple(f"lib/{name}" for name in sorted(shipped) if name != main),
            "import_library": import_library if (folder / import_library).is_file() else None,
            "links": {f"lib/{name}": to for name, to in links.items()},
        }
    )
    if not record.is_plugin:
        _add_headers(record, top, folder, reporter)
    _add_licences(top, plan.imports.licences, folder / "licenses", reporter)
    write_summary(record, folder, symbols)
    write_symbols(symbols, record, out)
    return write_archive(folder, record, out)


def _is_needed(path: Path) -> bool:
    is_other = _BINDING.fullmatch(path.name) or path.suffix.lower() in _SYMBOLS
    return path.is_file() and not is_other and not _is_licence(path)


def _is_licence(path: Path) -> bool:
    return path.is_file() and not library_name(path) and bool(LICENCE_NAME.match(path.name))


def _distinct(paths: Sequence[Path], library: PackagedLibrary) -> tuple[list[Path], dict[str, str]]:
    """A zip file has copies of a library where links were meant. The first of each stays a file."""
    if library.parts[0].format == "PE":
        return list(paths), {}
    first: dict[str, Path] = {}
    links = {}
    for path in paths:
        original = first.setdefault(hash_file(path) if library_name(path) else path.name, path)
        if original != path:
            links[path.name] = original.name
    return list(first.values()), links


def _add_headers(record: Record, top: Path, folder: Path, reporter: Reporter) -> None:
    if not (header := min(top.rglob("onnxruntime_c_api.h"), key=lambda path: path.parts, default=None)):
        reporter.note(f"{record.imported} has no headers, so a host can load this build, but not link it")
        return
    for file in (file for file in header.parent.rglob("*") if file.is_file()):
        if file.suffix in (".h", ".inc"):
            copy = folder / "include/onnxruntime" / file.relative_to(header.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    if record.import_library or not platform_row(record.platform).is_windows:
        write_package_files(record, folder)


def _add_licences(top: Path, given: Sequence[Path], folder: Path, reporter: Reporter) -> None:
    own = sorted(filter(_is_licence, top.rglob("*")))
    metadata = [file for pattern in _METADATA for file in top.glob(pattern)]
    copies = {folder / "package" / file.relative_to(top): file for file in (*own, *metadata)}
    for copy, file in (copies | {folder / file.name: file for file in given}).items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    if not given and not any(re.match("licen[cs]e|copying", file.name, re.IGNORECASE) for file in own):
        reporter.note("The package has no file with its own licence. Add one with --licence or `licences`")
