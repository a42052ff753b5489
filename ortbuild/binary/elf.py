"""ELF libraries and objects, read into facts."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ortbuild.binary.elf_tables import Section, damaged_library, parse_tables

_MACHINES = {"I386": "x86"}
_GLIBC = re.compile(r"GLIBC_(\d+(?:\.\d+)+)")
# This is no version, but glibc's loader has known it only since 2.36.
_GLIBC_MARKERS = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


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
    sections: tuple[Section, ...]


def read_elf(path: Path) -> ElfFacts:
    return parse_elf(path.read_bytes(), str(path))


def parse_elf(data: bytes, label: str) -> ElfFacts:
    import lief

    elf = lief.ELF
    tables = parse_tables(data, label)
    lief.logging.disable()
    config = elf.ParserConfig()
    config.parse_relocations = config.parse_overlay = config.parse_symtab_symbols = False
    binary = elf.parse(io.BytesIO(data), config)
    if binary is None:
        raise damaged_library(label)
    if tables.is_object:
        visible = [(symbol.name, symbol.defined) for symbol in tables.symbols if not symbol.local]
        stacks = [section.executable for section in tables.sections if section.name == ".note.GNU-stack"]
    else:
        # GNU ld defines a symbol for each version that the library declares.
        versions = {
            name.name for each in binary.symbols_version_definition for name in each.auxiliary_symbols
        }
        visible = [
            (str(symbol.name), symbol.shndx != 0)
            for symbol in binary.dynamic_symbols
            if symbol.binding != elf.Symbol.BINDING.LOCAL and symbol.name not in versions
        ]
        stacks = [s.has(elf.Segment.FLAGS.X) for s in binary.segments if s.type == elf.Segment.TYPE.GNU_STACK]
    entries = list(binary.dynamic_entries)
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
        executable_stack=not stacks or any(stacks),
        glibc=newest_glibc(
            str(version.name)
            for library in binary.symbols_version_requirement
            for version in library.get_auxiliary_symbols()
        ),
        sections=tables.sections,
    )


def newest_glibc(symbol_versions: Iterable[str]) -> str | None:
    matches = (_GLIBC.fullmatch(_GLIBC_MARKERS.get(name, name)) for name in symbol_versions)
    versions = [match[1] for match in matches if match]
    return max(versions, key=lambda version: tuple(map(int, version.split("."))), default=None)
