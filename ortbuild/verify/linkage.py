"""What can be told from the library's file, on any host: exports, stack and glibc floor."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.binary.ar import AR_MAGIC, parse_ar
from ortbuild.binary.elf import ElfFacts, parse_elf
from ortbuild.errors import InputError
from ortbuild.verify.checks import Check, some, unverified

_NAMES = ("exports", "executable-stack", "glibc")
_ELF_PLATFORMS = ("linux", "android")
_ENTRY = "OrtGetApiBase"
_C_API = re.compile(rf"{_ENTRY}|OrtSessionOptionsAppendExecutionProvider(Ex)?_[A-Za-z0-9]+")


def numbers(version: str) -> tuple[int, ...]:
    """The numbers that a version starts with: `1.22.0-dev` gives (1, 22, 0)."""
    start = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, start[0].split("."))) if start else ()


def is_static(record: Record) -> bool:
    return record.library.endswith((".a", ".lib"))


def check_linkage(record: Record, top: Path) -> list[Check]:
    if record.platform not in _ELF_PLATFORMS:
        return unverified(_NAMES, f"only ELF libraries are read, and this one is for {record.platform}")
    data = (top / record.library).read_bytes()
    try:
        packed = data.startswith(AR_MAGIC)
        parts = [member.data for member in parse_ar(data, record.library)] if packed else [data]
        objects = [parse_elf(part, record.library) for part in parts]
    except InputError as error:
        return [Check(name, "failed", str(error)) for name in _NAMES]
    return [_exports(objects), _stack(objects), _glibc(record, objects)]


def _exports(objects: Sequence[ElfFacts]) -> Check:
    exports = sorted({name for facts in objects for name in facts.exports})
    if leaked := [name for name in exports if not _C_API.fullmatch(name)]:
        return Check("exports", "failed", f"not part of the C API: {some(leaked)}")
    if _ENTRY not in exports:
        return Check("exports", "failed", f"{_ENTRY} is not exported")
    return Check("exports", "passed", f"only the C API: {some(exports)}")


def _stack(objects: Sequence[ElfFacts]) -> Check:
    if any(facts.executable_stack for facts in objects):
        return Check("executable-stack", "failed", "it needs one, so glibc 2.41 and later refuse to load it")
    return Check("executable-stack", "passed", "it needs none")


def _glibc(record: Record, objects: Sequence[ElfFacts]) -> Check:
    floor = record.requires.get("glibc")
    if floor is None:
        return Check("glibc", "unverified", "the record states no glibc floor")
    # glibc 2.38's headers redirect strtol and its kin to these, with or without a symbol version.
    c23 = sorted({name for facts in objects for name in facts.imports if name.startswith("__isoc23_")})
    if c23 and numbers(floor) < (2, 38):
        return Check("glibc", "failed", f"{some(c23)} came with glibc 2.38, but the record promises {floor}")
    if is_static(record):
        return Check("glibc", "unverified", "a static library gets its symbol versions from the final link")
    needed = max((facts.glibc for facts in objects if facts.glibc), key=numbers, default=None)
    if needed and numbers(needed) > numbers(floor):
        return Check("glibc", "failed", f"it needs glibc {needed}, but the record promises {floor}")
    return Check("glibc", "passed", f"its newest symbol version is {needed or 'none'}; the floor is {floor}")
