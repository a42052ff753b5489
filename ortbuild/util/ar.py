"""Reading ar archives, the format of static libraries and .deb packages."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

AR_MAGIC = b"!<arch>\n"
_HEADER = re.compile(rb"(.{16}).{32}(?=.{10}`\n)(\d+) *`\n", re.DOTALL)
_INDEXES = (b"/", b"/SYM64/", b"/<ECSYMBOLS>/", b"/<HYBRIDMAP>/")


@dataclass(frozen=True)
class ArMember:
    name: str
    data: bytes
    offset: int
    """Where its data starts in the archive."""


def ar_members(data: bytes) -> Iterator[ArMember]:
    """The members of a GNU, BSD or Microsoft archive, without its symbol and name tables.

    Raises EOFError if the archive is damaged.
    """
    long_names = b""
    position = len(AR_MAGIC)
    while position < len(data):
        header = _HEADER.match(data, position)
        if not header or header.end() + int(header[2]) > len(data):
            raise EOFError(f"the member at byte {position} is incomplete")
        name, size = header[1].rstrip(), int(header[2])
        contents = data[header.end() : header.end() + size]
        position = header.end() + size + size % 2
        if name.startswith(b"#1/") and name[3:].isdigit():
            length = int(name[3:])
            name, contents = contents[:length].rstrip(b"\0"), contents[length:]
        if name == b"//":
            long_names = contents
        elif name not in _INDEXES and not name.startswith(b"__.SYMDEF"):
            if name.startswith(b"/") and name[1:].isdigit():
                name = re.split(rb"[\n\0]", long_names[int(name[1:]) :], maxsplit=1)[0]
            offset = header.end() + size - len(contents)
            yield ArMember(name.removesuffix(b"/").decode(errors="replace"), contents, offset)
