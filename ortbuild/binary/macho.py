"""Mach-O libraries and objects, read into facts."""

from __future__ import annotations

import hashlib
import io
import struct
from typing import TYPE_CHECKING, Literal

from ortbuild.binary.elf_tables import damaged_library
from ortbuild.binary.info import BinaryInfo

if TYPE_CHECKING:
    import lief

MACHO_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_ROWS = {b"\xca\xfe\xba\xbe": struct.Struct(">8xII4x"), b"\xca\xfe\xba\xbf": struct.Struct(">8xQQ8x")}
# A Java class starts like a fat file, and has its version, 45 or more, in the place of the count.
_MOST_SLICES = 30
_MACHINES = {7: "x86", 12: "arm", 0x01000007: "x86_64", 0x0100000C: "aarch64"}
_KINDS: dict[int, Literal["object", "program"]] = {1: "object", 2: "program"}
_PLATFORMS = {
    1: "macos",
    2: "ios",
    3: "tvos",
    4: "watchos",
    6: "catalyst",
    7: "ios",
    8: "tvos",
    11: "visionos",
}
_SIMULATORS = (7, 8)
_STACK_EXECUTION = 0x20000
_WRITE_AND_EXECUTE = 0x6
_CODE_DIRECTORY, _AD_HOC = 0xFADE0C02, 0x2
_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


def is_fat(start: bytes) -> bool:
    return start[:4] in _FAT_ROWS and 0 < int.from_bytes(start[4:8], "big") <= _MOST_SLICES


def fat_slices(data: bytes, label: str) -> list[tuple[int, bytes]]:
    """The offset and contents of each."""
    row, count = _FAT_ROWS[data[:4]], int.from_bytes(data[4:8], "big")
    table = data[8 : 8 + count * row.size]
    places = list(row.iter_unpack(table)) if len(table) == count * row.size else []
    if not places or any(not start or start + size > len(data) for start, size in places):
        raise damaged_library(label)
    return [(start, data[start : start + size]) for start, size in places]


def parse_macho(data: bytes, label: str) -> BinaryInfo:
    import lief

    macho = lief.MachO
    lief.logging.disable()
    config = macho.ParserConfig.quick
    config.parse_dyld_exports = True
    parsed = macho.parse(io.BytesIO(data), config) if len(data) >= 32 else None
    binary = parsed.at(0) if parsed else None
    segments = list(binary.segments) if binary else []
    if binary is None or not segments or any(s.file_offset + s.file_size > len(data) for s in segments):
        raise damaged_library(label)
    cpu, kind, flags = struct.unpack_from("<4xI4xI8xI", data)
    libraries = [
        (each.command == macho.LoadCommand.TYPE.ID_DYLIB, str(each.name)) for each in binary.libraries
    ]
    platform, oldest = _system(binary)
    exports, imports = _symbols(binary, is_object=kind == 1)
    writable_code = any(s.init_protection & _WRITE_AND_EXECUTE == _WRITE_AND_EXECUTE for s in segments)
    protections = {"read-only code": not writable_code, "stack protection": "__stack_chk_fail" in imports}
    signed = binary.code_signature
    return BinaryInfo(
        "Mach-O",
        _KINDS.get(kind, "library"),
        _MACHINES.get(cpu, f"Mach-O processor {cpu:#x}"),
        platform=_PLATFORMS.get(platform),
        simulator=platform in _SIMULATORS,
        exports=exports,
        imports=imports,
        needed=tuple(name for is_own, name in libraries if not is_own),
        soname=next((name for is_own, name in libraries if is_own), None),
        run_paths=tuple(str(each.path) for each in binary.rpaths),
        executable_stack=bool(flags & _STACK_EXECUTION),
        oldest=oldest,
        boundaries=tuple(section.offset for section in binary.sections),
        protections={} if kind == 1 else protections,
        signature=_signature(data, signed.data_offset, signed.data_size) if signed else None,
    )


def _system(binary: lief.MachO.Binary) -> tuple[int, str | None]:
    import lief

    if built := binary.build_version:
        platform, version = getattr(built.platform, "value", 0), built.minos
    elif least := binary.version_min:
        is_mac = least.command == lief.MachO.LoadCommand.TYPE.VERSION_MIN_MACOSX
        platform, version = 1 if is_mac else 2, least.version
    else:
        return 0, None
    return platform, ".".join(map(str, version if version[2] else version[:2]))


def _symbols(binary: lief.MachO.Binary, *, is_object: bool) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """An object's hidden symbols count, as a static link sees them."""
    exports: set[str] = set()
    imports: set[str] = set()
    for symbol in binary.symbols:
        bits, name = symbol.raw_type, str(symbol.name).removeprefix("_")
        is_global = not bits & 0xE0 and bits & 0x01
        if symbol.has_export_info or (is_global and bits & 0x0E and (is_object or not bits & 0x10)):
            exports.add(name)
        elif is_global and not bits & 0x0E:
            (exports if symbol.value else imports).add(name)
    return tuple(sorted(exports)), tuple(sorted(imports))


def _signature(data: bytes, start: int, size: int) -> Literal["ad hoc", "whole", "broken"]:
    """Hold each page against the first code directory, as the kernel does."""
    blob = data[start : start + size]
    try:
        (count,) = struct.unpack_from(">8xI", blob)
        parts = (blob[at:] for _, at in struct.iter_unpack(">II", blob[12 : 12 + 8 * count]))
        directory = next(part for part in parts if part[:4] == _CODE_DIRECTORY.to_bytes(4, "big"))
        flags, hashes, pages, limit, width, kind, bits = struct.unpack_from(">12xII8xIIBBxB", directory)
        page, view = 1 << bits if bits else limit, memoryview(data)[:limit]
        found = b"".join(
            hashlib.new(_HASHES[kind], view[at : at + page]).digest()[:width] for at in range(0, limit, page)
        )
    except (struct.error, StopIteration, KeyError, ValueError):
        return "broken"
    if limit != start or found != directory[hashes : hashes + pages * width]:
        return "broken"
    return "ad hoc" if flags & _AD_HOC else "whole"
