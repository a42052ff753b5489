"""Apply every rule to every binary of an archive, a folder or one file."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortbuild.archive.read import SYMBOLS_SUFFIX, ZSTD_MAGIC, read_record, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.audit import floors, linkage, safety
from ortbuild.audit.inputs import AuditedFile, Requirements, RuleResult
from ortbuild.binary.formats import MAGIC_BYTES, is_binary, parse_binary
from ortbuild.checks.result import Check, worst_status
from ortbuild.recipe.plan import AUDIT_CHECKS
from ortbuild.util.errors import InputError
from ortbuild.util.unpack import unpack

FILE_LIMIT = 4_000_000_000
BINARIES_LIMIT = 2000
_RULES: Mapping[str, Callable[[AuditedFile], RuleResult]] = {
    "architecture": floors.architecture,
    "exports": linkage.exports,
    "executable-stack": safety.executable_stack,
    "hardening": safety.hardening,
    "glibc": floors.glibc,
    "libstdc++": floors.libstdcxx,
    "minimum-os": floors.minimum_os,
    "page-alignment": floors.page_alignment,
    "needed-libraries": linkage.needed_libraries,
    "run-paths": linkage.run_paths,
    "soname": linkage.soname,
    "c-runtime": floors.c_runtime,
    "build-paths": safety.build_paths,
    "signature": safety.signature,
}
_ARCHIVE_MAGIC = (ZSTD_MAGIC, b"PK", b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"!<arch>\ndebian-binary")
_TAR_MAGIC = slice(257, 262)


def audit(path: Path, overrides: Mapping[str, Any]) -> list[Check]:
    """`overrides` has fields of `Requirements`. Lists extend a build record's; other values replace."""
    if path.is_dir():
        return _audit_folder(path, Requirements(**overrides), path)
    with path.open("rb") as stream:
        start = stream.read(512)
    if not (start.startswith(_ARCHIVE_MAGIC) or start[_TAR_MAGIC] == b"ustar"):
        return _apply_rules([_read_binary(path, path.name, Requirements(**overrides), None)])
    with tempfile.TemporaryDirectory() as scratch:
        if _is_ortbuild_archive(path):
            return audit_build(*unpack_archive(path, Path(scratch)), overrides)
        unpack(path, Path(scratch, "unpacked"), label=str(path))
        return _audit_folder(Path(scratch, "unpacked"), Requirements(**overrides), path)


def audit_build(record: Record, top: Path, overrides: Mapping[str, Any] = {}) -> list[Check]:
    """Audit an ortbuild archive that is unpacked at `top`."""
    required = Requirements.from_record(record)
    merged: dict[str, Any] = {
        key: (*getattr(required, key), *v) if isinstance(v, tuple) else v for key, v in overrides.items()
    }
    required = replace(required, **merged)
    targets = {**{file: file.rpartition("/")[2] for file in record.files}, **record.links}
    binaries = []
    for name in record.binaries:
        folder = name.rpartition("/")[0]
        siblings = {
            path.rpartition("/")[2]: to for path, to in targets.items() if path.rpartition("/")[0] == folder
        }
        try:
            binaries.append(_read_binary(top / name, name, required, siblings))
        except InputError as error:
            return [Check("architecture", "failed", str(error))]
    return _apply_rules(binaries)


def _is_ortbuild_archive(path: Path) -> bool:
    try:
        return bool(read_record(path))
    except InputError as error:
        if error.problems[0].code != "not-an-archive" or path.name.endswith(SYMBOLS_SUFFIX):
            raise
        return False


def _audit_folder(top: Path, required: Requirements, label: Path) -> list[Check]:
    found: list[tuple[Path, dict[str, str]]] = []
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.endswith(".dSYM"))
        files = [Path(folder, name) for name in sorted(names) if Path(folder, name).is_file()]
        siblings = {file.name: file.resolve().name for file in files}
        found += [(file, siblings) for file in files if not file.is_symlink() and _is_library(file)]
        if len(found) > BINARIES_LIMIT:
            message = f"{label} has more than the limit of {BINARIES_LIMIT:,} binaries."
            raise InputError("too-many-files", message, "Name a folder or library inside it.")
    if not found:
        raise InputError(
            "no-binaries", f"{label} holds no library or program.", "Check that it is the right one."
        )
    return _apply_rules(
        _read_binary(file, file.relative_to(top).as_posix(), required, siblings) for file, siblings in found
    )


def _is_library(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(MAGIC_BYTES)
    # Text can start like a Windows program.
    is_text = start.startswith(b"MZ") and start.isascii() and start.decode().isprintable()
    return is_binary(start) and not is_text and file.suffix not in (".debug", ".deb")


def _read_binary(
    file: Path, name: str, required: Requirements, siblings: Mapping[str, str] | None
) -> AuditedFile:
    if file.stat().st_size > FILE_LIMIT:
        raise InputError(
            "file-too-large", f"{name} is over the limit of {FILE_LIMIT:,} bytes.", "Strip it first."
        )
    data = file.read_bytes()
    return AuditedFile(name, data, parse_binary(data, name), required, siblings)


def _apply_rules(binaries: Iterable[AuditedFile]) -> list[Check]:
    results: dict[str, dict[str, Check]] = defaultdict(dict)
    count = 0
    for binary in binaries:
        count += 1
        for name in AUDIT_CHECKS:
            if result := _RULES[name](binary):
                status, detail = result
                if status == "failed" and name in binary.required.skip:
                    status, detail = "unverified", f"skipped, though {detail}"
                results[name][binary.path] = Check(name, status, detail)
    return [_merge(name, results[name], single_file=count == 1) for name in AUDIT_CHECKS if name in results]


def _merge(name: str, by_path: Mapping[str, Check], *, single_file: bool) -> Check:
    """The worst result of one rule. It names the files, unless all have the same result."""
    checks = list(by_path.values())
    if single_file or (len(checks) > 1 and len(set(checks)) == 1):
        return checks[0]
    status = worst_status(checks)
    details = (f"{path}: {check.detail}" for path, check in by_path.items() if check.status == status)
    return Check(name, status, "; ".join(details))
