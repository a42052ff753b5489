"""ELF libraries and objects, read into facts."""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ortbuild.errors import InputError

if TYPE_CHECKING:
    import lief

ELF_MAGIC = b"\x7fELF"
_MACHINES = {"I386": "x86"}
_GLIBC = re.compile(r"GLIBC_(\d+(?:\.\d+)+)")
# This is no version, but glibc's loader has known it only since 2.36.
_GLIBC_MARKERS = {"GLIBC_ABI_DT_RELR": "2.36"}
_FIRST_SPECIAL_SECTION = 0xFF00


@dataclass(frozen=True)
class Section:
    name: str
    offset: int
    size: int
    """Bytes in the file, so 0 for `.bss`."""
    address: int
    loaded: bool


@dataclass(frozen=True)
class Symbol:
    name: str
    section: str
    start: int
    """Its offset in the section."""
    size: int
    section_index: int


@dataclass(frozen=True)
class ElfFacts:
    machine: str
    """`x86_64`, `aarch64`, `x86`, `arm`, or ELF's own name for another, in lower case."""
    exports: tuple[str, ...]
    """What a library exports, or an object file defines as global. Sorted, with no version suffix."""
    imports: tuple[str, ...]
    needed: tuple[str, ...]
    soname: str | None
    run_paths: tuple[str, ...]
    executable_stack: bool
    """Also true if the file does not say, as loaders and linkers then assume so."""
    glibc: str | None
    """The newest glibc version that it requires, such as `2.28`."""
    build_id: str | None
    sections: tuple[Section, ...]
    """In the order of the file's own table, so that `Symbol.section_index` indexes it."""


def read_elf(path: Path) -> ElfFacts:
    return parse_elf(path.read_bytes(), str(path))


def parse_elf(data: bytes, label: str) -> ElfFacts:
    import lief

    elf = lief.ELF
    binary = _parse(data, label)
    is_object = binary.header.file_type == elf.Header.FILE_TYPE.REL
    sections = _sections(binary)
    if any(section.size and section.offset + section.size > len(data) for section in sections):
        raise _damaged(label)
    entries = list(binary.dynamic_entries)
    # The linker defines a symbol for each version that the library declares.
    versions = {
        str(name.name) for each in binary.symbols_version_definition for name in each.auxiliary_symbols
    }
    visible = [
        (str(symbol.name), symbol.shndx != 0)
        for symbol in (binary.symtab_symbols if is_object else binary.dynamic_symbols)
        if symbol.binding != elf.Symbol.BINDING.LOCAL and symbol.name not in versions
    ]
    if is_object:
        marks = [s.has(elf.Section.FLAGS.EXECINSTR) for s in binary.sections if s.name == ".note.GNU-stack"]
    else:
        marks = [s.has(elf.Segment.FLAGS.X) for s in binary.segments if s.type == elf.Segment.TYPE.GNU_STACK]
    searched = [e.runpath for e in entries if isinstance(e, elf.DynamicEntryRunPath)]
    searched += [e.rpath for e in entries if isinstance(e, elf.DynamicEntryRpath)]
    machine = getattr(binary.header.machine_type, "name", "unknown")
    return ElfFacts(
        machine=_MACHINES.get(machine, machine.lower()),
        exports=tuple(sorted({name for name, defined in visible if defined})),
        imports=tuple(sorted({name for name, defined in visible if not defined})),
        needed=tuple(str(e.name) for e in entries if isinstance(e, elf.DynamicEntryLibrary)),
        soname=next((str(e.name) for e in entries if isinstance(e, elf.DynamicSharedObject)), None),
        run_paths=tuple(folder for value in searched for folder in str(value).split(":")),
        executable_stack=not marks or any(marks),
        glibc=_newest_glibc(binary),
        build_id=next(
            (bytes(n.description).hex() for n in binary.notes if n.type == elf.Note.TYPE.GNU_BUILD_ID), None
        ),
        sections=sections,
    )


def parse_symbols(data: bytes, label: str) -> tuple[Symbol, ...]:
    """The functions and data in the full symbol table, which a stripped file lacks."""
    import lief

    binary = _parse(data, label)
    sections = _sections(binary)
    return tuple(
        Symbol(str(symbol.name), sections[index].name, symbol.value - sections[index].address, size, index)
        for symbol in binary.symtab_symbols
        if (size := symbol.size)
        and 0 < (index := symbol.shndx) < min(len(sections), _FIRST_SPECIAL_SECTION)
        and symbol.type != lief.ELF.Symbol.TYPE.TLS
    )


def _parse(data: bytes, label: str) -> lief.ELF.Binary:
    import lief

    if not data.startswith(ELF_MAGIC):
        raise InputError("not-elf", f"{label} is not an ELF file.", "Name a library for Linux or Android.")
    lief.logging.disable()
    config = lief.ELF.ParserConfig()
    config.parse_relocations = config.parse_overlay = False
    binary = lief.ELF.parse(io.BytesIO(data), config)
    # LIEF returns whatever it could read of a file that was cut short.
    if binary is None:
        raise _damaged(label)
    header = binary.header
    if header.section_header_offset + header.numberof_sections * header.section_header_size > len(data):
        raise _damaged(label)
    return binary


def _sections(binary: lief.ELF.Binary) -> tuple[Section, ...]:
    import lief

    kinds = lief.ELF.Section.TYPE
    return tuple(
        Section(
            name=str(section.name),
            offset=section.offset,
            size=0 if section.type == kinds.NOBITS or not section.offset else section.size,
            address=section.virtual_address,
            loaded=section.has(lief.ELF.Section.FLAGS.ALLOC),
        )
        for section in binary.sections
    )


def _newest_glibc(binary: lief.ELF.Binary) -> str | None:
    names = [
        str(version.name)
        for library in binary.symbols_version_requirement
        for version in library.get_auxiliary_symbols()
    ]
    versions = [match[1] for name in names if (match := _GLIBC.fullmatch(name))]
    versions += [_GLIBC_MARKERS[name] for name in names if name in _GLIBC_MARKERS]
    return max(versions, key=lambda version: tuple(map(int, version.split("."))), default=None)


def _damaged(label: str) -> InputError:
    return InputError("damaged-library", f"{label} is damaged or cut short.", "Download or build it again.")
