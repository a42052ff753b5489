"""Any binary file, read into an image for each slice or member."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from ortbuild.binary.ar import AR_MAGIC, parse_ar
from ortbuild.binary.elf_tables import ELF_MAGIC, damaged_library
from ortbuild.binary.formats import BITCODE_MAGICS
from ortbuild.binary.macho import MACHO_MAGICS, fat_slices, is_fat
from ortbuild.binary.pe import PE_MAGIC, is_coff
from ortbuild.binary.wasm import WASM_MAGIC
from ortbuild.size.formats.elf import read_elf
from ortbuild.size.formats.macho import read_macho
from ortbuild.size.formats.pe import read_coff, read_pe
from ortbuild.size.formats.wasm import read_wasm
from ortbuild.size.image import Image, Region
from ortbuild.util.errors import InputError


def read_images(data: bytes, label: str, symbols: Sequence[bytes] = ()) -> list[Image]:
    """`symbols` are the files that hold the names which it was stripped of."""
    if is_fat(data):
        return [image for _, part in fat_slices(data, label) for image in read_images(part, label, symbols)]
    if data.startswith(AR_MAGIC):
        return [_single(member.data, f"{member.name} in {label}", ()) for member in parse_ar(data, label)]
    return [_single(data, label, symbols)]


def _single(data: bytes, label: str, symbols: Sequence[bytes]) -> Image:
    first = symbols[0] if symbols else None
    try:
        if data.startswith(ELF_MAGIC):
            return read_elf(data, label, first)
        if data.startswith(MACHO_MAGICS):
            slices = (
                [part for _, part in fat_slices(each, label)] if is_fat(each) else [each] for each in symbols
            )
            return read_macho(data, label, [part for parts in slices for part in parts])
        if data.startswith(PE_MAGIC):
            return read_pe(data, label, first)
        if data.startswith(WASM_MAGIC[:4]):
            return read_wasm(data, label, first)
        if data.startswith(BITCODE_MAGICS):
            return Image(len(data), [Region("bitcode", 0, len(data))])
        if is_coff(data):
            return read_coff(data)
    except (struct.error, LookupError, ValueError, ArithmeticError) as error:
        raise damaged_library(label) from error
    raise InputError(
        "unknown-format",
        f"{label} is not an ortbuild archive, an ELF, Mach-O, PE or WebAssembly file, or a static library.",
        "Name one of those. Other formats cannot be measured.",
    )
