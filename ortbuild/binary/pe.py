"""Windows libraries and COFF objects, read into facts."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from ortbuild.binary.elf_tables import damaged_library
from ortbuild.binary.info import BinaryInfo

if TYPE_CHECKING:
    import lief

PE_MAGIC = b"MZ"
MACHINES = {0x14C: "x86", 0x1C4: "arm", 0x8664: "x86_64", 0xAA64: "aarch64", 0xA641: "arm64ec"}
_ANONYMOUS = b"\0\0\xff\xff"
_DLL = 0x2000
_HIGH_ENTROPY, _DYNAMIC_BASE, _NX_COMPATIBLE, _GUARD = 0x20, 0x40, 0x100, 0x4000
_WRITE_AND_EXECUTE = 0xA0000000
_EXTERNAL = 2


def parse_pe(data: bytes, label: str) -> BinaryInfo:
    import lief

    lief.logging.disable()
    config = lief.PE.ParserConfig()
    config.parse_rsrc = config.parse_reloc = False
    binary = lief.PE.parse(io.BytesIO(data), config)
    if binary is None or not list(binary.sections) or _end(binary) > len(data):
        raise damaged_library(label)
    header = binary.optional_header
    flags, number = header.dll_characteristics, getattr(binary.header.machine, "value", 0)
    table = binary.get_export()
    libraries: list[lief.PE.Import | lief.PE.DelayImport] = [*binary.imports, *binary.delay_imports]
    writable_code = any(s.characteristics & _WRITE_AND_EXECUTE == _WRITE_AND_EXECUTE for s in binary.sections)
    is_wide = header.magic == lief.PE.PE_TYPE.PE32_PLUS
    return BinaryInfo(
        "PE",
        "library" if binary.header.characteristics & _DLL else "program",
        MACHINES.get(number, f"PE machine {number:#x}"),
        platform="windows",
        exports=tuple(sorted(str(entry.name) or f"#{entry.ordinal}" for entry in table.entries))
        if table
        else (),
        imports=tuple(sorted({str(entry.name) for library in libraries for entry in library.entries})),
        needed=tuple(str(library.name) for library in libraries),
        soname=str(table.name) if table else None,
        executable_stack=not flags & _NX_COMPATIBLE,
        oldest=f"{header.major_subsystem_version}.{header.minor_subsystem_version}",
        protections={
            "read-only code": not writable_code,
            "random addresses": bool(flags & _DYNAMIC_BASE and (flags & _HIGH_ENTROPY or not is_wide)),
            "Control Flow Guard": bool(flags & _GUARD),
        },
        signature=_signature(binary),
        boundaries=tuple(section.pointerto_raw_data for section in binary.sections),
    )


def is_coff(data: bytes) -> bool:
    return data.startswith(_ANONYMOUS) or int.from_bytes(data[:2], "little") in MACHINES


def parse_coff(data: bytes, label: str) -> BinaryInfo:
    """An object, a big object, or one entry of an import library."""
    try:
        return _parse_coff(data)
    except (struct.error, ValueError) as error:
        raise damaged_library(label) from error


class CoffLayout(NamedTuple):
    machine: int
    sections_at: int
    sections: int
    symbols_at: int
    symbols: int
    is_big: bool


class CoffSymbol(NamedTuple):
    name: str
    value: int
    section: int
    external: bool


def coff_layout(data: bytes, header: int = 0) -> CoffLayout:
    if not data.startswith(_ANONYMOUS):
        number, sections, start, count = struct.unpack_from("<HH4xII", data, header)
        return CoffLayout(number, 20, sections, start, count if start else 0, is_big=False)
    version, number = struct.unpack_from("<4xHH", data)
    # Before version 2 it is an import, or code that MSVC has left for the link to compile.
    sections, start, count = struct.unpack_from("<44xIII", data) if version >= 2 else (0, 0, 0)
    return CoffLayout(number, 56, sections, start, count, is_big=True)


def coff_symbols(data: bytes, header: int = 0) -> Iterator[CoffSymbol]:
    layout = coff_layout(data, header)
    row = struct.Struct("<8sIi2xBB" if layout.is_big else "<8sIh2xBB")
    names, index = layout.symbols_at + layout.symbols * row.size, 0
    while index < layout.symbols:
        name, value, section, storage, extra_rows = row.unpack_from(
            data, layout.symbols_at + index * row.size
        )
        index += 1 + extra_rows
        if name.startswith(bytes(4)):
            at = names + int.from_bytes(name[4:], "little")
            name = data[at : data.index(0, at)]
        text = name.rstrip(b"\0").decode(errors="replace")
        # 32-bit x86 writes a C function as _name, or _name@BYTES.
        text = text[1:].partition("@")[0] if layout.machine == 0x14C and text.startswith("_") else text
        yield CoffSymbol(text, value, section, storage == _EXTERNAL)


def _parse_coff(data: bytes) -> BinaryInfo:
    defined: set[str] = set()
    wanted: set[str] = set()
    for symbol in coff_symbols(data):
        if symbol.external:
            (defined if symbol.section or symbol.value else wanted).add(symbol.name)
    layout = coff_layout(data)
    table = data[layout.sections_at : layout.sections_at + 40 * layout.sections]
    return BinaryInfo(
        "COFF",
        "object",
        MACHINES.get(layout.machine, f"PE machine {layout.machine:#x}"),
        "windows",
        exports=tuple(sorted(defined)),
        imports=tuple(sorted(wanted)),
        boundaries=tuple(offset for (offset,) in struct.iter_unpack("<20xI16x", table)),
    )


def _end(binary: lief.PE.Binary) -> int:
    certificates = binary.cert_dir
    ends = [section.pointerto_raw_data + section.sizeof_raw_data for section in binary.sections]
    # This one directory gives a place in the file, not an address.
    return max(*ends, certificates.rva + certificates.size if certificates else 0)


def _signature(binary: lief.PE.Binary) -> Literal["whole", "broken"] | None:
    import lief

    if not binary.cert_dir or not binary.cert_dir.size:
        return None
    signature = lief.PE.Signature
    verdict = binary.verify_signature(signature.VERIFICATION_CHECKS.SKIP_CERT_TIME)
    return "whole" if verdict == signature.VERIFICATION_FLAGS.OK else "broken"
