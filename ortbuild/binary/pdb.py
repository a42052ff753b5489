"""The public symbols of a PDB file. Every linker writes them, with or without debug information."""

import struct
from collections.abc import Iterator

_INFO, _DEBUG_INFO = 1, 3
_PUBLIC = 0x110E
_ABSENT = 0xFFFFFFFF


class Pdb:
    """A file of numbered streams, each scattered over blocks."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._block, size, index = struct.unpack_from("<32xI8xI4xI", data)
        directory = self._join(data, index * self._block, size)
        (count,) = struct.unpack_from("<I", directory)
        self._directory = directory
        self._sizes = [
            0 if each == _ABSENT else each for each in struct.unpack_from(f"<4x{count}I", directory)
        ]

    @property
    def guid(self) -> bytes:
        return self._stream(_INFO)[12:28]

    def publics(self) -> Iterator[tuple[str, int, int]]:
        """A name, a section counted from 1, and an offset in it."""
        (number,) = struct.unpack_from("<20xH", self._stream(_DEBUG_INFO))
        records, at = self._stream(number), 0
        while at < len(records):
            size, kind = struct.unpack_from("<HH", records, at)
            if kind == _PUBLIC:
                offset, section = struct.unpack_from("<8xIH", records, at)
                yield records[at + 14 : records.index(0, at + 14)].decode(errors="replace"), section, offset
            at += 2 + size

    def _stream(self, number: int) -> bytes:
        before = sum(map(self._blocks, self._sizes[:number]))
        return self._join(self._directory, 4 * (1 + len(self._sizes) + before), self._sizes[number])

    def _blocks(self, size: int) -> int:
        return int(-(-size // self._block))

    def _join(self, table: bytes, at: int, size: int) -> bytes:
        if size > len(self._data):
            raise ValueError("a stream is larger than the file")
        numbers = struct.unpack_from(f"<{self._blocks(size)}I", table, at)
        return b"".join(self._data[n * self._block : (n + 1) * self._block] for n in numbers)[:size]
