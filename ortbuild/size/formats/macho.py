"""Mach-O libraries and objects, one slice at a time."""

import struct
from collections.abc import Sequence

import numpy as np

from ortbuild.binary.formats import split_binary
from ortbuild.binary.info import Section
from ortbuild.binary.macho import MachO
from ortbuild.size.image import Image, Span, rows, wrong_symbols
from ortbuild.size.instructions import find_references

# C and Objective-C names start with these. The compiler's labels do not.
_PREFIXES = ("_", "-[", "+[")
# A chained fixup keeps other fields above the address.
_ADDRESS_BITS = 36


def macho_image(data: bytes, label: str, dsyms: Sequence[bytes]) -> Image:
    macho = MachO(data)
    image, is_object = Image(len(data), list(macho.sections())), macho.kind == "object"
    with_symbols = _matching_dsym(macho, label, dsyms) if dsyms else macho
    symbols = [each for each in with_symbols.symbols() if each.in_section and each.name.startswith(_PREFIXES)]
    # A stripped library still names its exports, but nothing that lies between them.
    if is_object or not all(symbol.external for symbol in symbols):
        offsets = image.offsets([symbol.value for symbol in symbols]).tolist()
        image.symbols = [
            Span(each.name.removeprefix("_"), at, 0)
            for each, at in zip(symbols, offsets, strict=True)
            if at >= 0
        ]
    if image.symbols and not is_object and macho.machine in ("x86_64", "aarch64"):
        find_references(data, image, macho.machine)
        for section in image.sections:
            if section.name.startswith("__DATA"):
                words = rows(data, section, "<i8", 1)[:, 0]
                targets = image.offsets(np.where(words < 0, 0, words & (1 << _ADDRESS_BITS) - 1))
                image.refer(section.offset + 8 * np.arange(len(words)), targets)
            elif section.name == "__TEXT,__unwind_info":
                _handlers(data, image, section)
    return image


def _matching_dsym(macho: MachO, label: str, dsyms: Sequence[bytes]) -> MachO:
    for dsym in dsyms:
        for part in split_binary(dsym, f"The dSYM of {label}"):
            if (debug := MachO(part.data)).uuid == macho.uuid:
                return debug
    raise wrong_symbols(label)


def _handlers(data: bytes, image: Image, section: Section) -> None:
    """The compact unwind table lists each function that catches or cleans up, with its own table."""
    index, count = struct.unpack_from("<20xII", data, section.offset)
    entries = section.offset + index
    first, last = (struct.unpack_from("<8xI", data, entries + 12 * n)[0] for n in (0, count - 1))
    table = rows(data, Section("", section.offset + first, max(0, last - first)), "<u4", 2)
    image.refer(table[:, 0], table[:, 1])
    image.attach(section.offset + first + 8 * np.arange(len(table)), 8, table[:, 0])
