"""Apply every rule to every binary of an archive, a folder or one file."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ortbuild.archive.read import SYMBOLS_SUFFIX, ZSTD_MAGIC, read_record, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.audit import floors, linkage, safety
from ortbuild.audit.inputs import AuditedFile, Promise, Verdict
from ortbuild.binary.formats import MAGIC_BYTES, is_binary, parse_binary
from ortbuild.checks.result import Check
from ortbuild.recipe.plan import AUDIT_CHECKS
from ortbuild.util.errors import InputError
from ortbuild.util.unpack import unpack

FILE_LIMIT = 4_000_000_000
BINARIES_LIMIT = 2000
_RULES: Mapping[str, Callable[[AuditedFile], Verdict]] = {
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
_PACKED = (ZSTD_MAGIC, b"PK", b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"!<arch>\ndebian-binary")
_TAR_MAGIC = slice(257, 262)
_WORST_FIRST = ("failed", "unverified", "passed")


def audit(path: Path, stated: Mapping[str, Any]) -> list[Check]:
    """`stated` has fields of a `Promise`. They add to the lists of a build's record, and replace the rest."""
    if path.is_dir():
        return _audit_folder(path, Promise(**stated), path)
    with path.open("rb") as stream:
        start = stream.read(512)
    if not (start.startswith(_PACKED) or start[_TAR_MAGIC] == b"ustar"):
        return _checks([_subject(path, path.name, Promise(**stated), None)])
    with tempfile.TemporaryDirectory() as scratch:
        if _is_ours(path):
            return audit_build(*unpack_archive(path, Path(scratch)), stated)
        unpack(path, Path(scratch, "unpacked"), label=str(path))
        return _audit_folder(Path(scratch, "unpacked"), Promise(**stated), path)


def audit_build(record: Record, top: Path, stated: Mapping[str, Any] = {}) -> list[Check]:
    """An archive of ours that is unpacked at `top`."""
    promise = Promise.of(record)
    merged: dict[str, Any] = {
        key: (*getattr(promise, key), *v) if isinstance(v, tuple) else v for key, v in stated.items()
    }
    promise = replace(promise, **merged)
    subjects = []
    for name in record.binaries:
        folder = name.rpartition("/")[0]
        named = {**{file: file.rpartition("/")[2] for file in record.files}, **record.links}
        beside = {
            path.rpartition("/")[2]: to for path, to in named.items() if path.rpartition("/")[0] == folder
        }
        try:
            subjects.append(_subject(top / name, name, promise, beside))
        except InputError as error:
            return [Check("architecture", "failed", str(error))]
    return _checks(subjects)


def _is_ours(path: Path) -> bool:
    try:
        return bool(read_record(path))
    except InputError as error:
        if error.problems[0].code != "not-an-archive" or path.name.endswith(SYMBOLS_SUFFIX):
            raise
        return False


def _audit_folder(top: Path, promise: Promise, shown: Path) -> list[Check]:
    found: list[tuple[Path, dict[str, str]]] = []
    for folder, subfolders, names in os.walk(top):
        subfolders[:] = sorted(name for name in subfolders if not name.endswith(".dSYM"))
        files = [Path(folder, name) for name in sorted(names) if Path(folder, name).is_file()]
        beside = {file.name: file.resolve().name for file in files}
        found += [(file, beside) for file in files if not file.is_symlink() and _is_library(file)]
        if len(found) > BINARIES_LIMIT:
            message = f"{shown} has more than the limit of {BINARIES_LIMIT:,} binaries."
            raise InputError("too-many-files", message, "Name a folder or library inside it.")
    if not found:
        raise InputError(
            "no-binaries", f"{shown} holds no library or program.", "Check that it is the right one."
        )
    return _checks(
        _subject(file, file.relative_to(top).as_posix(), promise, beside) for file, beside in found
    )


def _is_library(file: Path) -> bool:
    with file.open("rb") as stream:
        start = stream.read(MAGIC_BYTES)
    # Text can start like a Windows program.
    is_text = start.startswith(b"MZ") and start.isascii() and start.decode().isprintable()
    return is_binary(start) and not is_text and file.suffix not in (".debug", ".deb")


def _subject(file: Path, name: str, promise: Promise, beside: Mapping[str, str] | None) -> AuditedFile:
    if file.stat().st_size > FILE_LIMIT:
        raise InputError(
            "file-too-large", f"{name} is over the limit of {FILE_LIMIT:,} bytes.", "Strip it first."
        )
    data = file.read_bytes()
    return AuditedFile(name, data, parse_binary(data, name), promise, beside)


def _checks(subjects: Iterable[AuditedFile]) -> list[Check]:
    verdicts: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    count = 0
    for subject in subjects:
        count += 1
        for name in AUDIT_CHECKS:
            if verdict := _RULES[name](subject):
                status, detail = verdict
                if status == "failed" and name in subject.promise.skip:
                    status, detail = "unverified", f"skipped, though {detail}"
                verdicts[name].append((status, subject.path, detail))
    return [_worst(name, verdicts[name], alone=count == 1) for name in AUDIT_CHECKS if name in verdicts]


def _worst(name: str, verdicts: Sequence[tuple[Any, str, str]], *, alone: bool) -> Check:
    """Name the files, unless all say the same."""
    status = min((verdict[0] for verdict in verdicts), key=_WORST_FIRST.index)
    said = [(path, detail) for each, path, detail in verdicts if each == status]
    if alone or (len(said) == len(verdicts) > 1 and len({detail for _, detail in said}) == 1):
        return Check(name, status, said[0][1])
    return Check(name, status, "; ".join(f"{path}: {detail}" for path, detail in said))
