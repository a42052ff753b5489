"""A build as a wheel: the package `onnxruntime`, or a library and headers for extensions to use."""

import keyword
import re
import shutil
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from ortbuild.archive.bindings import BINDINGS_FOLDER, assemble_python
from ortbuild.archive.package import write_package_files
from ortbuild.archive.read import read_record
from ortbuild.archive.record import RECORD_NAME, Record
from ortbuild.audit.run import audit_build
from ortbuild.binary.elf import newest_version
from ortbuild.binary.formats import parse_binary
from ortbuild.checks.result import problems
from ortbuild.exports.unpacked import TEMPLATES, require_package, require_success, unpack_checked
from ortbuild.recipe.bindings import PYTHON, python_versions
from ortbuild.recipe.tables import platform_row
from ortbuild.util import process
from ortbuild.util.errors import CheckFailed, InputError
from ortbuild.util.files import rename, replacing, temporary_folder, write_text
from ortbuild.util.outputs import OutputKind
from ortbuild.util.units import version_numbers

_OLDEST_MANYLINUX = (2, 17)
_BUILD = "import sys, scikit_build_core.build as backend; backend.build_wheel(sys.argv[1])"
_UPSTREAM_NAMES = r"onnxruntime(_(gpu|directml|openvino|qnn|rocm|migraphx|training|silicon|coreml|azure))?"


@dataclass(frozen=True)
class _Contents:
    module: str
    python_tags: str
    metadata: dict[str, Any]


def export_wheel(
    archive: Path, into: Path, name: str | None, version: str | None, *, tools: bool = False
) -> Path:
    require_package("scikit-build-core")
    has_binding = PYTHON in read_record(archive).bindings
    name = name or ("onnxruntime" if has_binding else "libonnxruntime")
    module = re.sub(r"[-_.]+", "_", name.lower())
    if not re.fullmatch(r"[a-z](\w*[a-z0-9])?", module, re.ASCII) or keyword.iskeyword(module):
        raise InputError("usage", f"{name!r} is not a valid package name.", "Use letters, digits and dashes.")
    if not has_binding and (tools or re.fullmatch(_UPSTREAM_NAMES, module)):
        what = (
            "It has no Python tools"
            if tools
            else f"As {name}, it would hide upstream's package from its users"
        )
        message = f"{archive} holds only the C library. {what}."
        raise InputError("no-binding", message, "Build it with `--feature python`, or leave out that option.")
    with temporary_folder() as project:
        record, top = unpack_checked(archive, project / "archive")
        platform = platform_tag(record, top)
        if has_binding:
            contents = _binding_contents(record, top, project, name, tools=tools)
        else:
            contents = _library_contents(record, top, project / module)
        metadata = (
            contents.metadata | {"name": name} | ({"version": _normalize_version(version)} if version else {})
        )
        write_text(project / "pyproject.toml", _pyproject(record, contents, metadata, platform))
        command = [sys.executable, "-P", "-c", _BUILD, str(project / "built")]
        environment = process.clean_environment() | {"SOURCE_DATE_EPOCH": "946684800"}
        require_success("scikit-build-core", process.run(command, cwd=project, env=environment))
        (built,) = (project / "built").glob("*.whl")
        OutputKind("a wheel", _is_export).check_replaceable(into / built.name)
        with replacing(into / built.name) as scratch:
            shutil.copyfile(built, scratch)
    return into / built.name


def _binding_contents(record: Record, top: Path, project: Path, name: str, *, tools: bool) -> _Contents:
    package = assemble_python(record, top, project, name, tools=tools)
    shutil.copytree(top / "licenses", package / "licenses")
    shutil.copy(top / RECORD_NAME, package)
    lines = (top / BINDINGS_FOLDER / PYTHON / "requirements.txt").read_text(encoding="utf-8-sig").splitlines()
    requirements = [Requirement(text) for line in lines if (text := line.partition("#")[0].strip())]
    code = "\n".join(file.read_text(encoding="utf-8") for file in package.rglob("*.py"))
    imported = {"numpy", *re.findall(r"^\s*(?:from|import) (\w+)", code, re.MULTILINE)}
    (python,) = python_versions(record.features)
    metadata = {
        # With a local part, pip replaces upstream's installed wheel, and requirements on that still hold.
        "version": f"{Version(record.version).public}+ortbuild.{record.id[:12]}",
        "description": f"ONNX Runtime: {record.variant}, build {record.id[:12]}",
        "requires-python": f"=={python}.*",
        "dependencies": [str(each) for each in requirements if tools or each.name in imported],
    }
    return _Contents(package.name, "cp{0}-cp{0}".format(python.replace(".", "")), metadata)


def _library_contents(record: Record, top: Path, package: Path) -> _Contents:
    _remove_links(record, top)
    shutil.copyfile(TEMPLATES / "wheel-module.txt", top / "__init__.py")
    rename(top, package)
    metadata = {
        "version": _normalize_version(record.version),
        "description": f"The ONNX Runtime library and headers: {record.variant}, build {record.id[:12]}",
        "requires-python": ">=3.8",
        "entry-points": {"cmake.prefix": {package.name: package.name}},
    }
    return _Contents(package.name, "py3-none", metadata)


def _is_export(wheel: Path) -> bool:
    try:
        with zipfile.ZipFile(wheel) as packed:
            return any(name.partition("/")[2] == RECORD_NAME for name in packed.namelist())
    except zipfile.BadZipFile:
        return False


def platform_tag(record: Record, top: Path) -> str:
    """Audit the build, and derive the wheel's platform tag from the oldest system that it supports."""
    platform = platform_row(record.platform)
    if platform.wheel_arches is None:
        message = f"A build for {record.platform} cannot go into a wheel."
        raise InputError("not-a-library", message, "Use `ortbuild export conan` or `export npm`.")
    checks = audit_build(record, top)
    if failures := problems(checks):
        raise CheckFailed.of(failures)
    passed = {check.name for check in checks if check.status == "passed"}
    machine = platform.wheel_arches.get(record.arch, record.arch)
    minimum = (*version_numbers(record.requires.get("os", "")), 0, 0)
    if platform.is_apple:
        # Since 11 a tag names only the major version, so 13.3 is rounded up to 14.
        major, minor = minimum[:2] if minimum[0] < 11 else (minimum[0] + any(minimum[1:]), 0)
        return f"macosx_{major}_{minor}_{machine}"
    if not platform.glibc:
        return machine if platform.is_windows else f"{record.platform}_{minimum[0]}_{machine}"
    if not record.is_static and not {"glibc", "needed-libraries"} <= passed:
        return f"linux_{machine}"
    names = record.binaries_and_bindings
    binaries = (part for name in names for part in parse_binary((top / name).read_bytes(), name))
    versions = (version for binary in binaries for version in binary.versions)
    newest = newest_version(versions) or record.requires["glibc"]
    return "manylinux_{}_{}_".format(*max(version_numbers(newest)[:2], _OLDEST_MANYLINUX)) + machine


def _remove_links(record: Record, top: Path) -> None:
    """A wheel cannot hold symbolic links, so rename the library to its soname and update the record."""
    for link in record.links:
        (top / link).unlink()
    library, platform = top / record.library, platform_row(record.platform)
    soname = None if record.is_static else parse_binary(library.read_bytes(), library.name)[0].soname
    if soname and not platform.is_windows:
        library = rename(library, library.with_name(Path(soname).name))
    if platform.glibc and not record.is_static and library.name != "libonnxruntime.so":
        write_text(library.with_name("libonnxruntime.so"), f"INPUT({library.name})\n")  # For -lonnxruntime.
    path = library.relative_to(top).as_posix()
    record = record.model_copy(update={"library": path, "files": {}, "links": {}})
    write_package_files(record, top)
    write_text(top / RECORD_NAME, record.model_dump_json(indent=2) + "\n")


def _normalize_version(text: str) -> str:
    try:
        return str(Version(text))
    except InvalidVersion:
        raise InputError(
            "usage", f"{text!r} is not a wheel version.", "Write it like 1.21.0.post1."
        ) from None


def _pyproject(record: Record, contents: _Contents, metadata: dict[str, object], platform: str) -> str:
    licences = [
        f"{contents.module}/{file}" for file in record.files if re.fullmatch(r"licenses/[\w./-]+", file)
    ]
    wheel = {"cmake": False, "platlib": True, "packages": [contents.module]}
    overrides = [{"if": {"state": ".*"}, "wheel": {"tags": [f"{contents.python_tags}-{platform}"]}}]
    tool = {"scikit-build": {"wheel": wheel, "overrides": overrides}}
    return tomlkit.dumps({"project": metadata | {"license-files": licences}, "tool": tool})
