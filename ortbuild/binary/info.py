"""What the readers of all formats return."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ortbuild.util.errors import InputError

Format = Literal["ELF", "Mach-O", "PE", "COFF", "wasm", "bitcode"]


class Section(NamedTuple):
    name: str
    offset: int
    size: int
    """Bytes in the file, so 0 for `.bss`."""
    address: int = 0
    executable: bool = False
    loaded: bool = False
    """Whether it is the program's code or data, and not a table for the linker or debugger."""
    elf_type: int = 0
    elf_link: int = 0
    elf_info: int = 0

    @property
    def is_code(self) -> bool:
        return self.loaded and self.executable


@dataclass(frozen=True)
class BinaryInfo:
    format: Format
    kind: Literal["library", "program", "object"]
    machine: str
    """`x86_64`, `aarch64`, `x86`, `arm`, `wasm32`, or the format's own name for another, in lower case."""
    platform: str | None = None
    """As a Plan names it, if the file records one."""
    simulator: bool = False
    exports: tuple[str, ...] = ()
    """What a library exports, or an object defines as global. Sorted, as C names them."""
    imports: tuple[str, ...] = ()
    unversioned: tuple[str, ...] = ()
    """The ELF imports that are not weak, and have no symbol version."""
    versions: tuple[str, ...] = ()
    """The ELF symbol versions that it requires, such as `GLIBC_2.28`."""
    needed: tuple[str, ...] = ()
    soname: str | None = None
    """Or a Mach-O library's install name, or the name in a DLL's export table."""
    run_paths: tuple[str, ...] = ()
    executable_stack: bool = False
    """For ELF, also true if the file has no stack marking, as loaders and linkers then assume so."""
    oldest: str | None = None
    """The minimum OS version or Android API level that it declares."""
    processor: str = ""
    """The oldest that it declares, as -march or -mcpu names it. Most files declare none."""
    alignment: int | None = None
    """The smallest alignment of its loadable ELF segments."""
    protections: Mapping[str, bool] = field(default_factory=dict)
    """Each hardening feature of its format, and whether it is on."""
    signature: Literal["ad hoc", "valid", "broken"] | None = None
    """`valid` has a certificate, and matches the file. Trust in the certificate is not checked."""
    sections: tuple[Section, ...] = ()
    """Only for ELF."""
    boundaries: tuple[int, ...] = ()
    """Where in the whole file its sections and data segments start. No string runs across one."""
    slice: int = 0
    """Which slice of a universal file it is, or is in."""
    member: str = ""
    """Its name in a static library."""
    opaque: bool = False
    """Whether it is input for link-time optimization, whose code and symbols are not read."""
    is_import: bool = False
    """Whether it is a member of an import library, which only points to a DLL."""
    default_libraries: tuple[str, ...] = ()
    """What a COFF object tells the linker to add, in lower case and without `.lib`."""
    must_match: tuple[tuple[str, str], ...] = ()
    """The settings for which a COFF object tells the linker to refuse any other value."""
    takes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By needed library, what the loader must find in that one: `NAME`, `#ORDINAL`, or for ELF
    `VERSION` and `NAME@VERSION`."""
    offers: tuple[str, ...] = ()
    """What it has of those, besides `exports`. `NAME@` suits any version, and `*` stands for the
    symbols of another library that it re-exports."""

    @property
    def is_plugin(self) -> bool:
        """A provider that also has `GetProvider` works only through the bridge of its own runtime."""
        return "CreateEpFactories" in self.exports and "GetProvider" not in self.exports


def damaged_library(label: str) -> InputError:
    return InputError("damaged-library", f"{label} is damaged or cut short.", "Download or build it again.")


@contextmanager
def parsing(label: str) -> Iterator[None]:
    """Report the errors of reading a table that is out of bounds as a damaged library."""
    try:
        yield
    except (struct.error, LookupError, ValueError, ArithmeticError, EOFError) as error:
        raise damaged_library(label) from error
