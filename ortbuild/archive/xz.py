"""Write and read an xz stream with a branch filter, which makes calls to one function look alike.

Python's `lzma` cannot write the ARM64 filter, and liblzma before 5.4 cannot read it. So that filter and
the framing are done here, after https://tukaani.org/xz/xz-file-format.txt, and liblzma does the rest.
"""

import hashlib
import lzma
import re
import struct
import zlib
from collections.abc import Iterable, Iterator

MAGIC = b"\xfd7zXZ\0"
_ARM64 = 0x0A
BRANCH_FILTERS = {
    "x86_64": lzma.FILTER_X86,
    "x86": lzma.FILTER_X86,
    "arm": lzma.FILTER_ARMTHUMB,
    "aarch64": _ARM64,
    "universal": _ARM64,
}
_DICTIONARY_LOG = 25
# Higher presets differ only in the dictionary, and the extreme ones give a library no fewer bytes.
_LZMA2 = {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 1 << _DICTIONARY_LOG}
_STREAM_FLAGS = bytes([0, lzma.CHECK_CRC32])
_DECODER_BYTES = 1 << 20
_TOP_OF_BL_OR_ADRP = re.compile(rb"[\x94-\x97\x90\xb0\xd0\xf0]")
_WORD = struct.Struct("<I")


def encoder_identity() -> str:
    """liblzma comes with Python, unpinned and with no version to ask for, so it is known by its output.

    Versions 5.2.6, 5.4.1 and 5.8.3 agree on this sample, and on the default build.
    """
    sample = b"".join(b"\xe8%x" % (n**3 % 4099) + bytes(n % 5) for n in range(3000))
    filters = [{"id": lzma.FILTER_X86}, _LZMA2 | {"dict_size": 1 << 16}]
    return hashlib.sha256(lzma.compress(sample, lzma.FORMAT_RAW, filters=filters)).hexdigest()


def compress(chunks: Iterable[bytes], branch_filter: int | None) -> Iterator[bytes]:
    """One block, on one thread."""
    native = [] if branch_filter in (None, _ARM64) else [{"id": branch_filter}]
    encoder = lzma.LZMACompressor(lzma.FORMAT_RAW, filters=[*native, _LZMA2])
    arm64, block = _Arm64Filter(direction=1), _Block(branch_filter)
    yield block.head
    for chunk in chunks:
        packed = encoder.compress(arm64.convert(chunk) if branch_filter == _ARM64 else chunk)
        block.add(chunk, len(packed))
        yield packed
    packed = encoder.compress(arm64.rest) + encoder.flush()
    block.add(b"", len(packed))
    yield packed + block.tail()


def decompressor(start: bytes, dictionary_limit: int) -> "lzma.LZMADecompressor | _Arm64Decompressor":
    if start.startswith(_Block(_ARM64).head):
        return _Arm64Decompressor()
    return lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=dictionary_limit + _DECODER_BYTES)


class _Block:
    """What stands before and after the LZMA2 data in a stream of one block."""

    def __init__(self, branch_filter: int | None) -> None:
        branch = [branch_filter, 0] if branch_filter else []
        lzma2 = [lzma.FILTER_LZMA2, 1, 2 * (_DICTIONARY_LOG - 12)]
        self._header = _with_crc(_padded(bytes([2, bool(branch), *branch, *lzma2])))
        self.head = MAGIC + _with_crc(_STREAM_FLAGS) + self._header
        self._crc = self._size = self._packed_size = 0

    def add(self, data: bytes, packed_size: int) -> None:
        self._crc = zlib.crc32(data, self._crc)
        self._size += len(data)
        self._packed_size += packed_size

    def tail(self) -> bytes:
        check = _WORD.pack(self._crc)
        sizes = _varint(len(self._header) + self._packed_size + len(check)) + _varint(self._size)
        index = _with_crc(_padded(b"\0\1" + sizes))
        footer = _WORD.pack(len(index) // 4 - 1) + _STREAM_FLAGS
        return bytes(-self._packed_size % 4) + check + index + _WORD.pack(zlib.crc32(footer)) + footer + b"YZ"


class _Arm64Filter:
    """Makes the targets of BL and ADRP absolute, or with a direction of -1 relative again."""

    def __init__(self, direction: int) -> None:
        self._direction, self._position = direction, 0
        self.rest = b""
        """The start of an instruction, which waits for more data."""

    def convert(self, data: bytes) -> bytes:
        code = bytearray(self.rest + data)
        end = len(code) - len(code) % 4
        for match in _TOP_OF_BL_OR_ADRP.finditer(code[3::4]):
            offset = 4 * match.start()
            (word,), address = _WORD.unpack_from(code, offset), self._position + offset
            if word >> 26 == 0x25:
                word = 0x94000000 | (word + self._direction * (address >> 2)) & 0x03FFFFFF
            else:
                page = word >> 29 & 3 | word >> 3 & 0x1FFFFC
                # Beyond 512 MiB either way it is more likely data, and the format leaves it alone.
                if (page + 0x20000) & 0x1C0000:
                    continue
                page += self._direction * (address >> 12)
                sign = -(page & 0x20000) & 0xE00000
                word = word & 0x9000001F | (page & 3) << 29 | (page & 0x3FFFC) << 3 | sign
            _WORD.pack_into(code, offset, word)
        self._position += end
        self.rest = bytes(code[end:])
        return bytes(code[:end])


class _Arm64Decompressor:
    """For a stream as `compress` writes it. The first data must have its whole head."""

    def __init__(self) -> None:
        self._decoder = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[_LZMA2])
        self._arm64, self._block = _Arm64Filter(direction=-1), _Block(_ARM64)
        self._skip, self._after = len(self._block.head), b""
        self.eof, self.unused_data = False, b""

    def decompress(self, data: bytes) -> bytes:
        data, self._skip, result = data[self._skip :], 0, b""
        if not self._decoder.eof:
            result = self._arm64.convert(self._decoder.decompress(data))
            result += self._arm64.rest if self._decoder.eof else b""
            self._block.add(result, len(data) - len(self._decoder.unused_data))
            data = self._decoder.unused_data
        self._after += data
        if self._after and len(self._after) >= len(tail := self._block.tail()):
            if not self._after.startswith(tail):
                raise lzma.LZMAError("Corrupt input data")
            self.eof, self.unused_data = True, self._after[len(tail) :]
        return result


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _with_crc(data: bytes) -> bytes:
    return data + _WORD.pack(zlib.crc32(data))


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
