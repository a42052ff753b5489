"""Windows libraries and programs.

LIEF reads only what the loader needs. Importing it for sections and symbols slows a size report by a fifth.
"""

from __future__ import annotations

import io
import struct
from typing import TYPE_CHECKING, Literal

from ortbuild.binary.coff import Coff
from ortbuild.binary.info import BinaryInfo, damaged_library

if TYPE_CHECKING:
    import lief

PE_MAGIC = b"MZ"
EXCEPTIONS, CERTIFICATES, RELOCATIONS = 3, 4, 5
_PE32_PLUS = 0x20B
_DLL = 0x2000
_HIGH_ENTROPY, _DYNAMIC_BASE, _NX_COMPATIBLE, _GUARD = 0x20, 0x40, 0x100, 0x4000
_WRITE_AND_EXECUTE = 0xA0000000


class Pe(Coff):
    def __init__(self, data: bytes) -> None:
        header = struct.unpack_from("<60xI", data)[0] + 4
        super().__init__(data, header)
        optional = header + 20
        self.is_64_bit = struct.unpack_from("<H", data, optional)[0] == _PE32_PLUS
        (self.image_base,) = struct.unpack_from("<24xq" if self.is_64_bit else "<28xI", data, optional)
        self._directories_at = optional + (112 if self.is_64_bit else 96)

    def directory(self, index: int) -> tuple[int, int]:
        """The file offset and size of a data directory, or zeros if the file has none."""
        address, size = struct.unpack_from("<II", self._data, self._directories_at + 8 * index)
        if index == CERTIFICATES:  # This directory alone has a file offset in the place of an address.
            return address, size
        for section in self.sections():
            if 0 <= address - section.address < section.size:
                return section.offset + address - section.address, size
        return 0, 0


def parse_pe(data: bytes, label: str) -> BinaryInfo:
    import lief

    lief.logging.disable()
    config = lief.PE.ParserConfig()
    config.parse_rsrc = config.parse_reloc = False
    binary = lief.PE.parse(io.BytesIO(data), config)
    try:
        pe = Pe(data)
        boundaries = tuple(section.offset for section in pe.sections())
        signature_offset, signature_size = pe.directory(CERTIFICATES)
    except struct.error as error:
        raise damaged_library(label) from error
    # With each section's padding, so that a file that is cut short there is refused too.
    ends = [each.pointerto_raw_data + each.sizeof_raw_data for each in binary.sections] if binary else []
    if binary is None or not ends or max(*ends, signature_offset + signature_size) > len(data):
        raise damaged_library(label)
    header = binary.optional_header
    flags = header.dll_characteristics
    table = binary.get_export()
    exports = [str(entry.name) or f"#{entry.ordinal}" for entry in table.entries] if table else []
    libraries: list[lief.PE.Import | lief.PE.DelayImport] = [*binary.imports, *binary.delay_imports]
    writable_code = any(s.characteristics & _WRITE_AND_EXECUTE == _WRITE_AND_EXECUTE for s in binary.sections)
    return BinaryInfo(
        "PE",
        "library" if binary.header.characteristics & _DLL else "program",
        pe.machine,
        platform="windows",
        exports=tuple(sorted(exports)),
        imports=tuple(sorted({str(entry.name) for library in libraries for entry in library.entries})),
        needed=tuple(str(library.name) for library in libraries),
        soname=str(table.name) if table else None,
        executable_stack=not flags & _NX_COMPATIBLE,
        oldest=f"{header.major_subsystem_version}.{header.minor_subsystem_version}",
        protections={
            "read-only code": not writable_code,
            "random addresses": bool(flags & _DYNAMIC_BASE and (flags & _HIGH_ENTROPY or not pe.is_64_bit)),
            "Control Flow Guard": bool(flags & _GUARD),
        },
        signature=_signature(binary) if signature_size else None,
        boundaries=boundaries,
    )


def _signature(binary: lief.PE.Binary) -> Literal["whole", "broken"]:
    import lief

    signature = lief.PE.Signature
    result = binary.verify_signature(signature.VERIFICATION_CHECKS.SKIP_CERT_TIME)
    return "whole" if result == signature.VERIFICATION_FLAGS.OK else "broken"
