"""ELF libraries and objects."""

from __future__ import annotations

import re
import struct

import numpy as np

from ortbuild.binary.elf_tables import ElfTables, Section, parse_tables
from ortbuild.size.image import NOWHERE, Image, Numbers, Region, Span, read_at, rows, wrong_symbols
from ortbuild.size.instructions import find_references

_MACHINES = {3: "x86", 62: "x86_64", 183: "aarch64"}
_SYMTAB, _RELA, _REL, _SYMTAB_SHNDX, _RELR = 2, 4, 9, 18, 19
_LITTLE_64 = b"\2\1"
# An object file has a section for each function and variable, named after the one that it will join.
_FAMILY = re.compile(r"\.(rela?|crel)(?=\.)|\.(text|rodata|data\.rel\.ro|data|tdata|gcc_except_table)\b")
# Version 1, with the encodings that every linker writes.
_UNWIND_INDEX = b"\x01\x1b\x03\x3b"


def read_elf(data: bytes, label: str, debug: bytes | None = None) -> Image:
    tables = parse_tables(data, label)
    regions = [_region(section, is_object=tables.is_object) for section in tables.sections]
    image = Image(len(data), regions)
    named = tables
    if debug and not tables.symbols:
        named = parse_tables(debug, f"The symbols of {label}")
        regions = _same_sections(named, regions, label)
    image.symbols = [
        Span(symbol.name, region.start + symbol.start, min(symbol.size, region.size - symbol.start))
        for symbol in named.symbols
        if (region := regions[symbol.section]).kind != "other"
        and 0 <= symbol.start < region.size
        # Arm marks where code and data start with $x and $d.
        and not symbol.name.startswith(("$", ".L"))
    ]
    if image.symbols and data[5] == 1:
        if not tables.is_object:
            find_references(data, image, _MACHINES.get(int.from_bytes(data[18:20], "little"), ""))
            _relocations(data, image, tables)
            _unwinding(data, image)
        elif data[4:6] == _LITTLE_64:
            _object_tables(data, image, tables)
    return image


def _region(section: Section, *, is_object: bool) -> Region:
    family = _FAMILY.match(section.name) if is_object else None
    region = Region(family[0] if family else section.name, section.offset, section.size)
    if not section.loaded:
        return region
    return region._replace(kind="code" if section.executable else "data", address=section.address)


def _same_sections(debug: ElfTables, regions: list[Region], label: str) -> list[Region]:
    """The library's sections, in the order of its debug file's."""
    loaded = {(region.name, region.address): region for region in regions if region.address}
    if not loaded.keys() <= {(section.name, section.address) for section in debug.sections}:
        raise wrong_symbols(label)
    return [loaded.get((each.name, each.address), Region("", 0, 0)) for each in debug.sections]


def _relocations(data: bytes, image: Image, tables: ElfTables) -> None:
    size = 4 * data[4]
    word = f"<i{size}"
    for section, region in zip(tables.sections, image.regions, strict=True):
        if section.kind in (_RELA, _REL):
            width = 3 if section.kind == _RELA else 2
            table = rows(data, region, word, width)
            places = image.offsets(table[:, 0])
            image.attach(region.start + size * width * np.arange(len(table)), size * width, places)
            image.refer(places, image.offsets(table[:, 2] if width == 3 else read_at(data, places, word)))
        elif section.kind == _RELR:
            addresses, following = [], 0
            for entry in rows(data, region, word, 1)[:, 0].tolist():
                if entry & 1:
                    addresses += [following + size * bit for bit in range(8 * size - 1) if entry >> bit & 2]
                    following += size * (8 * size - 1)
                else:
                    addresses.append(entry)
                    following = entry + size
            places = image.offsets(addresses)
            image.refer(places, image.offsets(read_at(data, places, word)))


def _unwinding(data: bytes, image: Image) -> None:
    index = next((region for region in image.regions if region.name == ".eh_frame_hdr"), None)
    if not index or index.size < 12 or not data.startswith(_UNWIND_INDEX, index.start):
        return
    table = rows(data, index._replace(start=index.start + 12, size=index.size - 12), "<i4", 2) + index.address
    functions, frames = image.offsets(table[:, 0]), image.offsets(table[:, 1])
    image.functions.append(functions)
    image.attach(index.start + 12 + 8 * np.arange(len(table)), 8, functions)
    image.attach(frames, 4 + read_at(data, frames, "<u4"), functions)
    # A function that catches or cleans up has the address of its table as the only extra field.
    catches = np.isin(read_at(data, frames + 16, "u1"), (4, 8))
    handlers = image.offsets(table[:, 1] + 17 + read_at(data, frames + 17, "<i4"))
    image.refer(functions[catches], handlers[catches])


def _object_tables(data: bytes, image: Image, tables: ElfTables) -> None:
    """Most of an object is tables: each row goes to the code or data that it is about."""
    by_kind = {section.kind: index for index, section in enumerate(tables.sections)}
    regions = image.regions
    starts = np.array([each.start if each.size and each.kind != "other" else NOWHERE for each in regions])
    symbol_table = regions[by_kind[_SYMTAB]]
    first, values, _ = rows(data, symbol_table, "<i8", 3).T
    homes = first >> 48 & 0xFFFF
    if _SYMTAB_SHNDX in by_kind:
        homes = np.where(homes == 0xFFFF, rows(data, regions[by_kind[_SYMTAB_SHNDX]], "<u4", 1)[:, 0], homes)
    homes = np.where(homes < len(starts), homes, 0)
    places = np.where(starts[homes] >= 0, starts[homes] + values, NOWHERE)
    image.attach(symbol_table.start + 24 * np.arange(len(places)), 24, places)

    subjects = starts.copy()
    for index, section in enumerate(tables.sections):
        if section.kind == _RELA:
            subjects[index] = starts[section.info]
    relocations = [index for index, section in enumerate(tables.sections) if section.kind == _RELA]
    counts = np.array([regions[index].size // 24 for index in relocations], np.int64)
    firsts = np.array([regions[index].start for index in relocations], np.int64)
    entries = np.repeat(firsts - 24 * (counts.cumsum() - counts), counts) + 24 * np.arange(counts.sum())
    sources = np.repeat(subjects[relocations], counts) + read_at(data, entries, "<i8")
    # The addend of a call or a load on x86 is 4 short.
    targets = places[read_at(data, entries + 12, "<u4")]
    targets = np.where(targets < 0, NOWHERE, targets + read_at(data, entries + 16, "<i8").clip(0))
    image.attach(entries, 24, sources)
    image.refer(sources, targets)

    (headers,) = struct.unpack_from("<40xQ", data)
    rows_at = headers + 64 * np.arange(len(regions))
    image.attach(rows_at, 64, subjects)
    names = regions[tables.sections[by_kind[_SYMTAB]].link]
    _attach_names(data, image, names, first & 0xFFFFFFFF, places)
    _attach_names(data, image, regions[tables.names_index], read_at(data, rows_at, "<u4"), subjects)


def _attach_names(data: bytes, image: Image, table: Region, starts: Numbers, places: Numbers) -> None:
    ends = np.flatnonzero(np.frombuffer(data, np.uint8, table.size, table.start) == 0)
    sizes = ends[np.searchsorted(ends, starts)] + 1 - starts
    image.attach(table.start + starts, sizes, places)
