"""WebAssembly modules and objects, read into facts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ortbuild.binary.elf_tables import damaged_library

WASM_MAGIC = b"\0asm\1\0\0\0"
_SECTIONS = "custom type import function table memory global export start element code data data-count tag"
FUNCTION, _TABLE, _MEMORY, _GLOBAL, _TAG = range(5)
_HAS_MAXIMUM, _SHARED = 1, 2
_PASSIVE, _NAMES_MEMORY = 1, 2
I32_CONST = 0x41


@dataclass(frozen=True)
class WasmInfo:
    sections: tuple[str, ...]
    shared_memory: bool
    boundaries: tuple[int, ...]
    """Where the contents of each section and data segment start."""


class Segment(NamedTuple):
    address: int | None
    size: int
    offset: int


class Reader:
    """Reading past its end raises `IndexError`."""

    def __init__(self, data: bytes, position: int = 0, end: int | None = None) -> None:
        self._data = data
        self.position = position
        self.end = len(data) if end is None else end

    def number(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if self.position >= self.end:
                break
            byte = self._data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise IndexError(self.position)

    def block(self) -> Reader:
        size = self.number()
        if self.position + size > self.end:
            raise IndexError(size)
        self.position += size
        return Reader(self._data, self.position - size, self.position)

    def text(self) -> str:
        block = self.block()
        return self._data[block.position : block.end].decode(errors="replace")

    def limits(self) -> int:
        flags = self.number()
        for _ in range(2 if flags & _HAS_MAXIMUM else 1):
            self.number()
        return flags


def sections(data: bytes) -> Iterator[tuple[str, Reader]]:
    if not data.startswith(WASM_MAGIC):
        raise IndexError(0)
    reader = Reader(data, len(WASM_MAGIC))
    while reader.position < reader.end:
        name, body = _SECTIONS.split()[reader.number()], reader.block()
        yield body.text() if name == "custom" else name, body


def imports(reader: Reader) -> Iterator[tuple[int, int]]:
    """The kind of each, and for a memory its flags."""
    for _ in range(reader.number()):
        for _ in ("module", "name"):
            reader.block()
        kind = reader.number()
        if kind == _MEMORY:
            yield kind, reader.limits()
            continue
        reader.number()
        if kind == _TABLE:
            reader.limits()
        elif kind in (_GLOBAL, _TAG):
            reader.number()
        yield kind, 0


def data_segments(reader: Reader) -> Iterator[Segment]:
    for _ in range(reader.number()):
        flags, address = reader.number(), None
        if flags & _NAMES_MEMORY:
            reader.number()
        if not flags & _PASSIVE:
            instruction, value, _ = reader.number(), reader.number(), reader.number()
            address = value if instruction == I32_CONST else None
        contents = reader.block()
        yield Segment(address, contents.end - contents.position, contents.position)


def parse_wasm(data: bytes, label: str) -> WasmInfo:
    names, memories, boundaries = [], [], []
    try:
        for name, body in sections(data):
            names.append(name)
            boundaries.append(body.position)
            if name == "import":
                memories += [flags for _, flags in imports(body)]
            elif name == "memory":
                memories += [body.limits() for _ in range(body.number())]
            elif name == "data":
                boundaries += [segment.offset for segment in data_segments(body)]
    except IndexError as error:
        raise damaged_library(label) from error
    return WasmInfo(tuple(names), any(flags & _SHARED for flags in memories), tuple(boundaries))
