"""Windows libraries and COFF objects."""

import struct
from collections.abc import Iterable

import numpy as np

from ortbuild.binary.info import Section
from ortbuild.binary.pdb import Pdb
from ortbuild.binary.pe import CERTIFICATES, EXCEPTIONS, RELOCATIONS, Coff, Pe
from ortbuild.size.image import Image, Span, read_at, rows, wrong_symbols
from ortbuild.size.instructions import find_references

_ABSOLUTE_RELOCATIONS = (3, 10)


def pe_image(data: bytes, label: str, pdb_file: bytes | None) -> Image:
    pe = Pe(data)
    image = Image(len(data), list(map(_output_section, pe.sections())))
    pdb = Pdb(pdb_file) if pdb_file else None
    if pdb and b"RSDS" + pdb.guid not in data:
        raise wrong_symbols(label)
    image.symbols = _spans(pdb.publics() if pdb else (symbol[:3] for symbol in pe.symbols()), image)
    if image.symbols:
        find_references(data, image, pe.machine)
        _unwinding(data, image, Section("", *pe.directory(EXCEPTIONS)), 3 if pe.machine == "x86_64" else 2)
        _relocations(data, image, pe)
    offset, size = pe.directory(CERTIFICATES)
    if size and offset + size <= len(data):
        image.sections.append(Section("signature", offset, size))
    return image


def coff_image(data: bytes) -> Image:
    coff = Coff(data)
    image = Image(len(data), list(map(_output_section, coff.sections())))
    image.symbols = _spans((symbol[:3] for symbol in coff.symbols()), image)
    return image


def _output_section(section: Section) -> Section:
    # A long name is an offset into the string table, and differs in every object.
    name = "long names" if section.name.startswith("/") else section.name.partition("$")[0]
    return section._replace(name=name)


def _spans(symbols: Iterable[tuple[str, int, int]], image: Image) -> list[Span]:
    return [
        Span(name, section.offset + offset, 0)
        for name, number, offset in symbols
        if 0 < number <= len(image.sections)
        and (section := image.sections[number - 1]).loaded
        and offset < section.size
        and not name.startswith((".", "$", "??_C@"))  # Sections, labels and string literals.
    ]


def _unwinding(data: bytes, image: Image, section: Section, width: int) -> None:
    table = rows(data, section, "<u4", width)
    functions = image.offsets(table[:, 0])
    image.functions.append(functions)
    image.attach(section.offset + 4 * width * np.arange(len(table)), 4 * width, functions)
    # On Arm, packed unwind data can take the place of the address.
    image.refer(functions, image.offsets(np.where(table[:, -1] & 3, -1, table[:, -1])))


def _relocations(data: bytes, image: Image, pe: Pe) -> None:
    at, total = pe.directory(RELOCATIONS)
    end, word = at + total, "<i8" if pe.is_64_bit else "<u4"
    while at + 8 <= end:
        page, size = struct.unpack_from("<II", data, at)
        if size < 8:
            return
        entries = rows(data, Section("", at + 8, size - 8), "<u2", 1)[:, 0]
        places = image.offsets(
            np.where(np.isin(entries >> 12, _ABSOLUTE_RELOCATIONS), page + (entries & 0xFFF), -1)
        )
        image.attach(at + 8 + 2 * np.arange(len(entries)), 2, places)
        image.refer(places, image.offsets(read_at(data, places, word) - pe.image_base))
        at += size
