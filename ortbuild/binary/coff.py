"""The header, sections and symbols of a COFF object. A PE file has the same three."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ortbuild.binary.info import BinaryInfo, Section, damaged_library

_MACHINES = {0x14C: "x86", 0x1C4: "arm", 0x8664: "x86_64", 0xAA64: "aarch64", 0xA641: "arm64ec"}
_ANONYMOUS = b"\0\0\xff\xff"
_SECTION = struct.Struct("<8sIIII12xI")
_CODE, _DISCARDABLE, _NOT_LINKED = 0x20, 0x02000000, 0xA00
_EXTERNAL = 2


class CoffSymbol(NamedTuple):
    name: str
    section: int
    """Counted from 1."""
    value: int
    external: bool


class Coff:
    """An object, a big object, or one entry of an import library.

    Reading a damaged one raises `struct.error` or `ValueError`.
    """

    def __init__(self, data: bytes, header: int = 0) -> None:
        self._data, self._is_object, self._is_big = data, not header, data.startswith(_ANONYMOUS)
        if self._is_big:
            version, cpu = struct.unpack_from("<4xHH", data)
            # Before version 2 it is an import, or MSVC's input for link-time code generation.
            tables = struct.unpack_from("<44xIII", data) if version >= 2 else (0, 0, 0)
            self._sections_at = 56
        else:
            cpu, optional_size = struct.unpack_from("<H14xH", data, header)
            tables = struct.unpack_from("<2xH4xII", data, header)
            self._sections_at = header + 20 + (optional_size if header else 0)
        self._section_count, self._symbols_at, self._symbol_count = tables
        self.machine = _MACHINES.get(cpu, f"PE machine {cpu:#x}")

    def sections(self) -> Iterator[Section]:
        for index in range(self._section_count):
            name, memory_size, address, size, offset, flags = _SECTION.unpack_from(
                self._data, self._sections_at + index * _SECTION.size
            )
            # The linker pads each section in the file.
            size = size if self._is_object else min(memory_size, size)
            loaded = not flags & (_DISCARDABLE | _NOT_LINKED)
            yield Section(_text(name), offset, size if offset else 0, address, bool(flags & _CODE), loaded)

    def symbols(self) -> Iterator[CoffSymbol]:
        row = struct.Struct("<8sIi2xBB" if self._is_big else "<8sIh2xBB")
        names, index = self._symbols_at + self._symbol_count * row.size, 0
        while self._symbols_at and index < self._symbol_count:
            name, value, section, storage, extra_rows = row.unpack_from(
                self._data, self._symbols_at + index * row.size
            )
            index += 1 + extra_rows
            if name.startswith(bytes(4)):
                start = names + int.from_bytes(name[4:], "little")
                name = self._data[start : self._data.index(0, start)]
            text = _text(name)
            # 32-bit x86 writes a C function as _name, or _name@BYTES.
            if self.machine == "x86" and text.startswith("_"):
                text = text[1:].partition("@")[0]
            yield CoffSymbol(text, section, value, storage == _EXTERNAL)


def is_coff(data: bytes) -> bool:
    return data.startswith(_ANONYMOUS) or int.from_bytes(data[:2], "little") in _MACHINES


def parse_coff(data: bytes, label: str) -> BinaryInfo:
    try:
        coff = Coff(data)
        external = [symbol for symbol in coff.symbols() if symbol.external]
        boundaries = tuple(section.offset for section in coff.sections())
    except (struct.error, ValueError) as error:
        raise damaged_library(label) from error
    return BinaryInfo(
        "COFF",
        "object",
        coff.machine,
        "windows",
        exports=tuple(sorted({each.name for each in external if each.section or each.value})),
        imports=tuple(sorted({each.name for each in external if not (each.section or each.value)})),
        boundaries=boundaries,
    )


def _text(name: bytes) -> str:
    return name.rstrip(b"\0").decode(errors="replace")
