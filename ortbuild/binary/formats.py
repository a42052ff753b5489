"""Any binary file, read into the facts of each slice or member."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from ortbuild.binary.ar import AR_MAGIC, parse_ar
from ortbuild.binary.elf import parse_elf
from ortbuild.binary.elf_tables import ELF_MAGIC, damaged_library
from ortbuild.binary.info import BinaryInfo
from ortbuild.binary.macho import MACHO_MAGICS, fat_slices, is_fat, parse_macho
from ortbuild.binary.pe import PE_MAGIC, is_coff, parse_coff, parse_pe
from ortbuild.binary.wasm import WASM_MAGIC, parse_wasm
from ortbuild.util.errors import InputError

MAGIC_BYTES = 8
BITCODE_MAGICS = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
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


def is_binary(start: bytes) -> bool:
    return start.startswith((ELF_MAGIC, *MACHO_MAGICS, PE_MAGIC, WASM_MAGIC[:4], AR_MAGIC)) or is_fat(start)


def parse_binary(data: bytes, label: str) -> tuple[BinaryInfo, ...]:
    found = []
    for offset, contents, name in split_binary(data, label):
        facts = _single(contents, name)
        found.append(replace(facts, boundaries=tuple(offset + each for each in facts.boundaries)))
    return tuple(found)


def split_binary(data: bytes, label: str) -> Iterator[tuple[int, bytes, str]]:
    """The offset, contents and label of each slice, or of each member of a static library."""
    for start, part in fat_slices(data, label) if is_fat(data) else [(0, data)]:
        if not part.startswith(AR_MAGIC):
            yield start, part, label
        elif members := parse_ar(part, label):
            yield from ((start + each.offset, each.data, f"{label}({each.name})") for each in members)
        else:
            raise InputError(
                "empty-library", f"{label} is a static library with no objects.", "Build it again."
            )


def _single(data: bytes, label: str) -> BinaryInfo:
    if data.startswith(ELF_MAGIC):
        facts = parse_elf(data, label)
        return replace(facts, boundaries=tuple(section.offset for section in facts.sections if section.size))
    if data.startswith(MACHO_MAGICS):
        return parse_macho(data, label)
    if data.startswith(PE_MAGIC):
        return parse_pe(data, label)
    if data.startswith(WASM_MAGIC[:4]):
        module = parse_wasm(data, label)
        names = module.sections
        if "linking" not in names and "function" in names and "code" not in names:
            raise damaged_library(label)
        kind: Literal["object", "program"] = "object" if "linking" in names else "program"
        return BinaryInfo("wasm", kind, "wasm32", "wasm", boundaries=module.boundaries)
    if data.startswith(BITCODE_MAGICS) and (triple := _TRIPLE.search(data)):
        name = triple[1].decode()
        return BinaryInfo("bitcode", "object", _TRIPLE_MACHINES.get(name, name))
    if is_coff(data):
        return parse_coff(data, label)
    raise InputError(
        "unknown-format",
        f"{label} is not an ELF, Mach-O, PE, WebAssembly or object file.",
        "Name a library, or an archive or folder of libraries.",
    )
