"""Detect the format of a binary file, and read each of its slices or members."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from ortbuild.binary.elf import parse_elf
from ortbuild.binary.elf_tables import ELF_MAGIC
from ortbuild.binary.info import BinaryInfo, Format, damaged_library, parsing
from ortbuild.binary.macho import MACHO_MAGICS, fat_slices, is_fat, parse_macho
from ortbuild.binary.pe import PE_MAGIC, is_coff, parse_coff, parse_pe
from ortbuild.binary.wasm import WASM_MAGIC, parse_wasm
from ortbuild.util.ar import AR_MAGIC, ArMember, ar_members
from ortbuild.util.errors import InputError

MAGIC_BYTES = 8
_MAGICS: dict[Format, bytes | tuple[bytes, ...]] = {
    "ELF": ELF_MAGIC,
    "Mach-O": MACHO_MAGICS,
    "PE": PE_MAGIC,
    "wasm": WASM_MAGIC[:4],
    "bitcode": (b"BC\xc0\xde", b"\xde\xc0\x17\x0b"),
}
# The symbol table at the end of a bitcode file holds its target as text.
_TRIPLE = re.compile(
    rb"(x86_64|aarch64|arm64|wasm32|i[3-6]86|armv7|thumbv7)[a-z]?-(?:unknown|pc|apple|w64|conda|none)-"
)
_TRIPLE_MACHINES = {
    "arm64": "aarch64",
    "armv7": "arm",
    "thumbv7": "arm",
    "i386": "x86",
    "i586": "x86",
    "i686": "x86",
}


class BinaryPart(NamedTuple):
    """A slice of a universal file, a member of a static library, or else the whole file."""

    offset: int
    data: bytes
    label: str
    is_member: bool


def is_binary(start: bytes) -> bool:
    """Whether it is worth reading, by its first `MAGIC_BYTES`. COFF and bitcode objects are not."""
    return (
        detect_format(start) not in (None, "COFF", "bitcode") or start.startswith(AR_MAGIC) or is_fat(start)
    )


def detect_format(data: bytes) -> Format | None:
    by_magic = (name for name, magic in _MAGICS.items() if data.startswith(magic))
    return next(by_magic, "COFF" if is_coff(data) else None)


def parse_binary(data: bytes, label: str) -> tuple[BinaryInfo, ...]:
    infos = []
    for part in split_binary(data, label):
        info = _parse_part(part.data, part.label)
        infos.append(replace(info, boundaries=tuple(part.offset + each for each in info.boundaries)))
    return tuple(infos)


def parse_ar(data: bytes, label: str) -> tuple[ArMember, ...]:
    with parsing(label):
        return tuple(ar_members(data))


def split_binary(data: bytes, label: str, *, allow_empty: bool = False) -> Iterator[BinaryPart]:
    for start, contents in fat_slices(data, label) if is_fat(data) else [(0, data)]:
        if not contents.startswith(AR_MAGIC):
            yield BinaryPart(start, contents, label, is_member=False)
            continue
        members = parse_ar(contents, label)
        if not members and not allow_empty:
            raise InputError(
                "empty-library", f"{label} is a static library with no objects.", "Build it again."
            )
        for member in members:
            yield BinaryPart(start + member.offset, member.data, f"{label}({member.name})", is_member=True)


def _parse_part(data: bytes, label: str) -> BinaryInfo:
    match detect_format(data):
        case "ELF":
            return parse_elf(data, label)
        case "Mach-O":
            return parse_macho(data, label)
        case "PE":
            return parse_pe(data, label)
        case "COFF":
            return parse_coff(data, label)
        case "wasm":
            module = parse_wasm(data, label)
            names = module.sections
            if "linking" not in names and "function" in names and "code" not in names:
                raise damaged_library(label)
            kind: Literal["object", "program"] = "object" if "linking" in names else "program"
            return BinaryInfo("wasm", kind, "wasm32", "wasm", boundaries=module.boundaries)
        case "bitcode" if triple := _TRIPLE.search(data):
            name = triple[1].decode()
            return BinaryInfo("bitcode", "object", _TRIPLE_MACHINES.get(name, name))
    raise InputError(
        "unknown-format",
        f"{label} is not an ELF, Mach-O, PE, WebAssembly or object file.",
        "Name a library, or an archive or folder of libraries.",
    )
