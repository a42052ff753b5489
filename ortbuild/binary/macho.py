"""Mach-O libraries and objects."""

from __future__ import annotations

import hashlib
import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from ortbuild.binary.info import BinaryInfo, Section, damaged_library

if TYPE_CHECKING:
    import lief

MACHO_MAGICS = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT_ROWS = {b"\xca\xfe\xba\xbe": struct.Struct(">8xII4x"), b"\xca\xfe\xba\xbf": struct.Struct(">8xQQ8x")}
# A Java class starts like a fat file, and has its version, 45 or more, in the place of the count.
_MAX_SLICES = 30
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
_INSTRUCTIONS = 0x80000400
_ZERO_FILLS = (0x1, 0xC, 0x12)
_DEBUG, _HIDDEN, _TYPE, _IN_SECTION, _EXTERNAL = 0xE0, 0x10, 0x0E, 0x0E, 0x01
_WRITE_AND_EXECUTE = 0x6
_CODE_DIRECTORY, _AD_HOC = 0xFADE0C02, 0x2
_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


class MachOSymbol(NamedTuple):
    name: str
    address: int
    external: bool


class MachO:
    """One slice."""

    def __init__(self, data: bytes, label: str, *, with_exports: bool = False) -> None:
        import lief

        lief.logging.disable()
        config = lief.MachO.ParserConfig.quick
        config.parse_dyld_exports = with_exports
        parsed = lief.MachO.parse(io.BytesIO(data), config) if len(data) >= 32 else None
        binary = parsed.at(0) if parsed else None
        segments = list(binary.segments) if binary else []
        if binary is None or not segments or any(s.file_offset + s.file_size > len(data) for s in segments):
            raise damaged_library(label)
        self.binary = binary
        # LIEF warns of a value that its enumerations lack.
        cpu, file_type, self.flags = struct.unpack_from("<4xI4xI8xI", data)
        self.machine = _MACHINES.get(cpu, f"Mach-O processor {cpu:#x}")
        self.kind: Literal["library", "program", "object"] = _KINDS.get(file_type, "library")
        self.uuid = bytes(binary.uuid.uuid) if binary.uuid else None

    def sections(self) -> Iterator[Section]:
        """Those with bytes in the file, and the `__LINKEDIT` segment, which has no sections."""
        for each in self.binary.sections:
            if getattr(each.type, "value", each.type) not in _ZERO_FILLS:
                name = f"{_text(each.segment_name)},{_text(each.name)}"
                executable = bool(int(each.flags) & _INSTRUCTIONS)
                yield Section(name, each.offset, each.size, each.virtual_address, executable, loaded=True)
        if segment := self.binary.get_segment("__LINKEDIT"):
            yield Section("__LINKEDIT", segment.file_offset, segment.file_size)

    def defined_symbols(self) -> Iterator[MachOSymbol]:
        for symbol in self.binary.symbols:
            bits, name = symbol.raw_type, _text(symbol.name)
            # Apart from Objective-C methods, only the compiler's labels have no leading underscore.
            if bits & (_DEBUG | _TYPE) == _IN_SECTION and name.startswith(("_", "-[", "+[")):
                yield MachOSymbol(name.removeprefix("_"), symbol.value, bool(bits & _EXTERNAL))


def is_fat(start: bytes) -> bool:
    return start[:4] in _FAT_ROWS and 0 < int.from_bytes(start[4:8], "big") <= _MAX_SLICES


def fat_slices(data: bytes, label: str) -> list[tuple[int, bytes]]:
    """The offset and contents of each slice."""
    row, count = _FAT_ROWS[data[:4]], int.from_bytes(data[4:8], "big")
    table = data[8 : 8 + count * row.size]
    extents = list(row.iter_unpack(table)) if len(table) == count * row.size else []
    if not extents or any(not start or start + size > len(data) for start, size in extents):
        raise damaged_library(label)
    return [(start, data[start : start + size]) for start, size in extents]


def parse_macho(data: bytes, label: str) -> BinaryInfo:
    macho = MachO(data, label, with_exports=True)
    binary, is_object = macho.binary, macho.kind == "object"
    libraries = [(each.command == each.TYPE.ID_DYLIB, str(each.name)) for each in binary.libraries]
    platform, oldest = _minimum_os(binary)
    exports, imports = _exports_and_imports(binary, is_object=is_object)
    writable_code = any(s.init_protection & _WRITE_AND_EXECUTE == _WRITE_AND_EXECUTE for s in binary.segments)
    protections = {"read-only code": not writable_code, "stack protection": "__stack_chk_fail" in imports}
    signature = binary.code_signature
    return BinaryInfo(
        "Mach-O",
        macho.kind,
        macho.machine,
        platform=_PLATFORMS.get(platform),
        simulator=platform in _SIMULATORS,
        exports=exports,
        imports=imports,
        needed=tuple(name for is_install_name, name in libraries if not is_install_name),
        soname=next((name for is_install_name, name in libraries if is_install_name), None),
        run_paths=tuple(str(each.path) for each in binary.rpaths),
        executable_stack=bool(macho.flags & _STACK_EXECUTION),
        oldest=oldest,
        boundaries=tuple(section.offset for section in binary.sections),
        protections={} if is_object else protections,
        signature=_signature(data, signature.data_offset, signature.data_size) if signature else None,
    )


def _minimum_os(binary: lief.MachO.Binary) -> tuple[int, str | None]:
    if built := binary.build_version:
        platform, version = getattr(built.platform, "value", 0), built.minos
    elif minimum := binary.version_min:
        is_mac = minimum.command == minimum.TYPE.VERSION_MIN_MACOSX
        platform, version = 1 if is_mac else 2, minimum.version
    else:
        return 0, None
    return platform, ".".join(map(str, version if version[2] else version[:2]))


def _exports_and_imports(
    binary: lief.MachO.Binary, *, is_object: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """An object's hidden symbols count, as a static link sees them."""
    exports: set[str] = set()
    imports: set[str] = set()
    for symbol in binary.symbols:
        bits, name = symbol.raw_type, str(symbol.name).removeprefix("_")
        is_global = not bits & _DEBUG and bits & _EXTERNAL
        if symbol.has_export_info or (is_global and bits & _TYPE and (is_object or not bits & _HIDDEN)):
            exports.add(name)
        elif is_global and not bits & _TYPE:
            (exports if symbol.value else imports).add(name)
    return tuple(sorted(exports)), tuple(sorted(imports))


def _signature(data: bytes, start: int, size: int) -> Literal["ad hoc", "whole", "broken"]:
    """Compare the hash of each page with the first code directory, as the kernel does."""
    blob = data[start : start + size]
    try:
        (count,) = struct.unpack_from(">8xI", blob)
        parts = (blob[at:] for _, at in struct.iter_unpack(">II", blob[12 : 12 + 8 * count]))
        directory = next(part for part in parts if part[:4] == _CODE_DIRECTORY.to_bytes(4, "big"))
        flags, hashes, pages, limit, width, kind, bits = struct.unpack_from(">12xII8xIIBBxB", directory)
        page, view = 1 << bits if bits else limit, memoryview(data)[:limit]
        digests = b"".join(
            hashlib.new(_HASHES[kind], view[at : at + page]).digest()[:width] for at in range(0, limit, page)
        )
    except (struct.error, StopIteration, KeyError, ValueError):
        return "broken"
    if limit != start or digests != directory[hashes : hashes + pages * width]:
        return "broken"
    return "ad hoc" if flags & _AD_HOC else "whole"


def _text(name: str | bytes) -> str:
    """LIEF returns bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="replace")
