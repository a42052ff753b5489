"""What is known of one library, program or object, whatever its format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ortbuild.binary.elf_tables import Section


@dataclass(frozen=True)
class BinaryInfo:
    format: Literal["ELF", "Mach-O", "PE", "COFF", "wasm", "bitcode"]
    kind: Literal["library", "program", "object"]
    machine: str
    """`x86_64`, `aarch64`, `x86`, `arm`, `wasm32`, or the format's own name for another, in lower case."""
    platform: str | None = None
    """As in a Plan, if the file tells."""
    simulator: bool = False
    exports: tuple[str, ...] = ()
    """What a library exports, or an object defines as global. Sorted, as C names them."""
    imports: tuple[str, ...] = ()
    unversioned: tuple[str, ...] = ()
    """The ELF imports that must be found, and that ask for no symbol version."""
    versions: tuple[str, ...] = ()
    """The ELF symbol versions that it requires, such as `GLIBC_2.28`."""
    needed: tuple[str, ...] = ()
    soname: str | None = None
    """Or a Mach-O library's install name, or the name in a DLL's export table."""
    run_paths: tuple[str, ...] = ()
    executable_stack: bool = False
    """For ELF, also true if the file does not say, as loaders and linkers then assume so."""
    oldest: str | None = None
    """The oldest version of its system, or Android API level, that it says it loads on."""
    alignment: int | None = None
    """The least of its ELF segments'."""
    protections: Mapping[str, bool] = field(default_factory=dict)
    """The hardening that its format has, and whether it is on."""
    signature: Literal["ad hoc", "whole", "broken"] | None = None
    """`whole` has a certificate, and matches the file. Whether anyone trusts it is not known."""
    sections: tuple[Section, ...] = ()
    boundaries: tuple[int, ...] = ()
    """Where in the whole file its sections and data segments start. No string runs across one."""
