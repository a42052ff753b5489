"""Find the binaries of an archive, a folder or one file, and audit them."""

import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortbuild.archive.containers import XZ, ZSTD
from ortbuild.archive.read import SYMBOLS_SUFFIX, read_record, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.audit.inputs import AuditedFile, Requirements
from ortbuild.audit.processor import left_to_a_run
from ortbuild.audit.rules import apply_rules
from ortbuild.binary.formats import MAGIC_BYTES, is_binary, parse_binary, read_binary
from ortbuild.checks.result import Check, unverified
from ortbuild.recipe.plan import AUDIT_CHECKS
from ortbuild.util.errors import InputError
from ortbuild.util.files import open_regular, temporary_folder
from ortbuild.util.unpack import unpack

BINARIES_LIMIT = 2000
_ARCHIVE_MAGIC = (ZSTD.magic, XZ.magic, b"PK", b"\x1f\x8b", b"BZh", b"!<arch>\ndebian-binary")
_TAR_MAGIC = slice(257, 262)


def audit(path: Path, overrides: Mapping[str, Any]) -> list[Check]:
    """`overrides` has fields of `Requirements`. Lists extend a build record's; other values replace."""
    if path.is_dir():
        return _audit_folder(path, Requirements(**overrides), path)
    with open_regular(path) as stream:
        start = stream.read(512)
    if not (start.startswith(_ARCHIVE_MAGIC) or start[_TAR_MAGIC] == b"ustar"):
        data = read_binary(path, path.name)
        parts = parse_binary(data, path.name)
        return apply_rules([AuditedFile(path.name, data, parts, Requirements(**overrides), None)])
    with temporary_folder() as scratch:
        if _is_ortbuild_archive(path):
            return audit_build(*unpack_archive(path, scratch), overrides)
        unpack(path, scratch / "unpacked", label=str(path), require_end=True)
        return _audit_folder(scratch / "unpacked", Requirements(**overrides), path)


def audit_build(record: Record, top: Path, overrides: Mapping[str, Any] = {}) -> list[Check]:
    """Audit an ortbuild archive that is unpacked at `top`."""
    required = Requirements.from_record(record)
    merged: dict[str, Any] = {
        key: (*getattr(required, key), *v) if isinstance(v, tuple) else v for key, v in overrides.items()
    }
    required = replace(required, **merged)
    targets = {file: file for file in record.files}
    for link, target in record.links.items():
        targets[link] = posixpath.normpath(posixpath.join(posixpath.dirname(link), target))
    try:
        checks = apply_rules(_read_binaries(top, record.binaries_and_bindings, targets, required))
    except InputError as error:
        promised = (name for name in AUDIT_CHECKS[1:] if name in required.promised)
        return [Check("architecture", "failed", str(error)), *unverified(promised, "it cannot be read")]
    # Every record names a processor, and no audit can pass that.
    return checks if "cpu" in overrides else [left_to_a_run(check) for check in checks]


def _is_ortbuild_archive(path: Path) -> bool:
    try:
        return bool(read_record(path))
    except InputError as error:
        if error.problems[0].code != "not-an-archive" or path.name.endswith(SYMBOLS_SUFFIX):
            raise
        return False


def _audit_folder(top: Path, required: Requirements, label: Path) -> list[Check]:
    found: list[str] = []
    targets: dict[str, str] = {}
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.endswith(".dSYM"))
        for file in filter(Path.is_file, (Path(folder, name) for name in sorted(names))):
            path = file.relative_to(top).as_posix()
            targets[path] = Path(os.path.relpath(file.resolve(), top.resolve())).as_posix()
            if not file.is_symlink() and _is_library(file):
                found.append(path)
        if len(found) > BINARIES_LIMIT:
            message = f"{label} has more than the limit of {BINARIES_LIMIT:,} binaries."
            raise InputError("too-many-files", message, "Name a folder or library inside it.")
    if not found:
        raise InputError(
            "no-binaries", f"{label} holds no library or program.", "Check that it is the right one."
        )
    return apply_rules(_read_binaries(top, found, targets, required))


def _is_library(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(MAGIC_BYTES)
    # Text can start like a Windows program.
    is_text = start.startswith(b"MZ") and start.isascii() and start.decode().isprintable()
    return is_binary(start) and not is_text and file.suffix not in (".debug", ".deb")


def _read_binaries(
    top: Path, paths: Sequence[str], targets: Mapping[str, str], required: Requirements
) -> Iterator[AuditedFile]:
    """`targets` has, for each file and link below `top`, the file that it is or links to."""
    # Each is read twice, so that only one is in memory at a time.
    parts = {path: parse_binary(read_binary(top / path, path), path) for path in paths}
    shipped = {path: parts[target] for path, target in targets.items() if target in parts}
    folders: dict[str, dict[str, str]] = {}
    for path, target in targets.items():
        folder, name = posixpath.split(path)
        folders.setdefault(folder, {})[name] = posixpath.basename(target)
    for path in paths:
        siblings = folders.get(posixpath.dirname(path), {})
        yield AuditedFile(path, (top / path).read_bytes(), parts[path], required, siblings, shipped)
