"""What a failed step's status and output say about its cause."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from ortbuild.util.errors import BuildError

# A shell's statuses for SIGHUP, SIGINT, SIGKILL and SIGTERM, and Windows' for no memory and for Ctrl-C.
_KILLED_STATUSES = {129, 130, 137, 143, 0xC0000017, 0xC000012D, 0xC000013A}
_FILE_SIZE_STATUS = 153
_KILLED = re.compile(
    r"Killed|Terminated|out of memory|Cannot allocate memory|memory exhausted|std::bad_alloc"
    r"|paging file is too small"
)
_MSVC_NO_MEMORY = re.compile(r"error (?:C1060|C1076|C3859|LNK1102):")
_FILE_SIZE = re.compile(r"File size limit exceeded|File too large")
_MACHINE = re.compile(
    r"Too many open files|Resource temporarily unavailable|Input/output error|Permission denied"
    r"|Read-only file system|used by another process"
)
# `a.cc:1:2: error:` from gcc and clang, `a.cc(1): error C2065:` from cl, `a.cc(1,2): error:` from clang-cl
_SOURCE_ERROR = re.compile(
    r"^\S.*?(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\) ?): (?:fatal )?error(?: C\d+)?: ", re.MULTILINE
)
_QUOTED_SOURCE = re.compile(r" |.*:\d+:\d+: (?!fatal error: (?:cannot open|error writing))")
_ERROR = re.compile(
    r"\b(?:error|Error)(?: [A-Z]+\d+)?:|undefined reference|multiple definition|^Undefined symbols"
    r"|^(?:ld: )?duplicate symbol|^(?:ld|ar|libtool): (?!warning)"
)
_UNDEFINED = re.compile(r"(?i)undefined (\w+ )?(symbol|reference)|unresolved external")
_DUPLICATE = re.compile(r"duplicate symbol|multiple definition|LNK2005")


@dataclass(frozen=True)
class Failure:
    output_file: str
    status: int
    text: str

    @property
    def killed(self) -> bool:
        """Whether it was stopped from outside, most likely for memory. Its errors may be incomplete."""
        has_status = self.status & 0xFFFFFFFF in _KILLED_STATUSES
        return has_status or self._says(_KILLED) or bool(_MSVC_NO_MEMORY.search(self.text))

    @property
    def hit_file_size_limit(self) -> bool:
        return self.status == _FILE_SIZE_STATUS or self._says(_FILE_SIZE)

    @property
    def in_machine(self) -> bool:
        """Whether it lacked something that another run may have."""
        return self.killed or self.hit_file_size_limit or self._says(_MACHINE)

    @property
    def in_source(self) -> bool:
        """Whether the compiler reported an error at a source line, which would recur on any machine."""
        return not self.in_machine and bool(_SOURCE_ERROR.search(self.text))

    @property
    def lacks_symbols(self) -> bool:
        return not self.in_machine and bool(_UNDEFINED.search(self.text))

    @property
    def in_symbols(self) -> bool:
        """Likewise for a linker's error about a symbol."""
        return self.lacks_symbols or (not self.in_machine and bool(_DUPLICATE.search(self.text)))

    def _says(self, pattern: re.Pattern[str]) -> bool:
        """In the tool's own words, and not in a source line that it quotes."""
        return any(pattern.search(line) for line in self.text.splitlines() if not _QUOTED_SOURCE.match(line))


class RecurringFailure(BuildError):
    """A failure that follows from the inputs, and so would happen again."""

    compiles_now: Callable[[], bool] | None = None
    """For one file's failure: try that file again, in the tree as it is by then."""
    objects: tuple[str, ...] = ()
    """For a compiler's failure, the objects that CMake's own rules make of the same sources."""
    in_symbols = False
    culprit: str | None = None
    """The optimization patch that causes such a failure, where that is known."""


def first_error(text: str) -> str:
    """The first error of a compiler or linker, with the lines that show where it is."""
    lines = text.strip().splitlines()
    start = next((index for index, line in enumerate(lines) if _ERROR.search(line)), None)
    if start is None:
        return "\n".join(lines[-8:])
    end = start + 1
    while end < min(len(lines), start + 6) and lines[end].startswith((" ", ">>>")):
        end += 1
    return "\n".join(line[:400] for line in lines[start:end])
