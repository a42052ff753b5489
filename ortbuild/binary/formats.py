"""Detect the format of a binary file, and read each of its slices or members.

A cut shows only if a table points past it. One exactly between two members of a static library with no index
does not, nor one just before a WebAssembly section that no earlier one announces.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ortbuild.binary.bitcode import BITCODE_MAGICS, parse_bitcode, string_table
from ortbuild.binary.elf import parse_elf
from ortbuild.binary.elf_tables import ELF_MAGIC
from ortbuild.binary.info import BinaryInfo, Format, damaged_library, parsing
from ortbuild.binary.macho import MACHO_MAGICS, MachO, fat_slices, is_fat, parse_macho
from ortbuild.binary.pe import PE_MAGIC, Coff, Pe, is_coff, parse_coff, parse_pe
from ortbuild.binary.wasm import WASM_MAGIC, parse_wasm, require_all_sections
from ortbuild.util.ar import AR_MAGIC, ArMember, ar_members, starts_with_member
from ortbuild.util.errors import InputError
from ortbuild.util.files import open_regular

MAGIC_BYTES = 8
_FILE_LIMIT = 4_000_000_000
_HEADER_BYTES = 1 << 16
_MAGICS: dict[Format, bytes | tuple[bytes, ...]] = {
    "ELF": ELF_MAGIC,
    "Mach-O": MACHO_MAGICS,
    "PE": PE_MAGIC,
    "wasm": WASM_MAGIC[:4],
    "bitcode": BITCODE_MAGICS,
}


class BinaryPart(NamedTuple):
    """A slice of a universal file, a member of a static library, or else the whole file."""

    offset: int
    data: bytes
    label: str
    slice: int
    member: str | None

    @property
    def is_member(self) -> bool:
        return self.member is not None


def is_binary(start: bytes) -> bool:
    """Whether it is worth reading, by its first `MAGIC_BYTES`. COFF and bitcode objects are not."""
    return (
        detect_format(start) not in (None, "COFF", "bitcode") or start.startswith(AR_MAGIC) or is_fat(start)
    )


def detect_format(data: bytes) -> Format | None:
    by_magic = (name for name, magic in _MAGICS.items() if data.startswith(magic))
    return next(by_magic, "COFF" if is_coff(data) else None)


def require_binary(file: Path, label: str) -> None:
    """Refuse a file of another kind by its first bytes, so that its size costs nothing."""
    with open_regular(file) as stream:
        start = stream.read(_HEADER_BYTES)
    if not (detect_format(start) or is_binary(start)) or start.startswith(AR_MAGIC + b"debian-binary"):
        raise unknown_format(label)
    with parsing(label):
        if not _has_valid_header(start):
            raise damaged_library(label)


def read_binary(file: Path, label: str, *, limit: int = _FILE_LIMIT) -> bytes:
    require_binary(file, label)
    if file.stat().st_size > limit:
        message = f"{label} is over the limit of {limit:,} bytes."
        raise InputError("file-too-large", message, "Strip it first.")
    return file.read_bytes()


def parse_binary(data: bytes, label: str) -> tuple[BinaryInfo, ...]:
    infos = []
    for part in split_binary(data, label):
        info = _parse_part(part.data, part.label)
        boundaries = tuple(part.offset + each for each in info.boundaries)
        infos.append(replace(info, boundaries=boundaries, slice=part.slice, member=part.member or ""))
    return tuple(infos)


def parse_ar(data: bytes, label: str) -> tuple[ArMember, ...]:
    with parsing(label):
        return tuple(ar_members(data))


def split_binary(data: bytes, label: str, *, allow_empty: bool = False) -> Iterator[BinaryPart]:
    """A part that is cut short is refused."""
    for index, (start, contents) in enumerate(fat_slices(data, label) if is_fat(data) else [(0, data)]):
        if not contents.startswith(AR_MAGIC):
            yield _whole(BinaryPart(start, contents, label, index, None))
            continue
        members = parse_ar(contents, label)
        if not members and not allow_empty:
            raise InputError(
                "empty-library", f"{label} is a static library with no objects.", "Build it again."
            )
        for each in members:
            yield _whole(
                BinaryPart(start + each.offset, each.data, f"{label}({each.name})", index, each.name)
            )


def unknown_format(label: str) -> InputError:
    return InputError(
        "unknown-format",
        f"{label} is not an ELF, Mach-O, PE or WebAssembly file, an object or a static library.",
        "Name one of those, or an archive that `ortbuild build` wrote.",
    )


def _has_valid_header(start: bytes) -> bool:
    """Whether what follows the magic number suits it."""
    match detect_format(start):
        case "ELF":
            return start[4] in (1, 2) and start[5] in (1, 2)
        case "Mach-O":
            return all(struct.unpack_from("<12xII", start))  # Its type, and how many load commands it has.
        case "PE":
            (at,) = struct.unpack_from("<60xI", start)
            return bool(start[at : at + 4] == b"PE\0\0")
        case "COFF":
            return any(start[2:16])
        case "wasm":
            return start.startswith(WASM_MAGIC) and any(start[8:10])
        case "bitcode":
            return any(start[4:20])
    return any(start[8:28]) if is_fat(start) else starts_with_member(start)


def _whole(part: BinaryPart) -> BinaryPart:
    """The reader of ELF's tables makes the same check for that format."""
    data, end = part.data, 0
    with parsing(part.label):
        match detect_format(data):
            case "Mach-O":
                end = MachO(data).end()
            case "PE":
                end = Pe(data).end()
            case "COFF":
                end = Coff(data).end()
            case "wasm":
                require_all_sections(data)
            case "bitcode":
                string_table(data)
    if end > len(data):
        raise damaged_library(part.label)
    return part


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
            return BinaryInfo(
                "wasm",
                "object" if "linking" in module.sections else "program",
                "wasm64" if module.is_64_bit else "wasm32",
                "wasm",
                exports=module.exports,
                boundaries=module.boundaries,
            )
        case "bitcode":
            return parse_bitcode(data, label)
    raise unknown_format(label)
