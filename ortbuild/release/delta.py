"""Deltas: a new archive's tar file, told in terms of the files of a build that is installed.

zstd finds what is equal. A change to code also shifts the addresses in all that follows, which bsdiff
subtracts away.
"""

from __future__ import annotations

import bz2
import hashlib
import io
import tempfile
from pathlib import Path

import bsdiff4
import zstandard

from ortbuild.archive.read import read_record, tar_of, unpack_archive
from ortbuild.archive.record import RECORD_NAME, Record
from ortbuild.release.model import Delta
from ortbuild.util.errors import DownloadError
from ortbuild.util.files import replacing

LARGEST = 256_000_000
"""Both builds are in memory at once, so a larger one gets no delta."""
_LARGEST_FOR_BSDIFF = 32_000_000
"""Its sort takes 17 bytes of memory for each."""
_BSDIFF, _BSDIFF_HEADER = b"BSDIFF40", 32
_LEVEL = 19
_MOST_TABLE_LOG = 26


def make_delta(old: Path, new: Path, folder: Path, url_of_folder: str) -> Delta | None:
    """Write it into `folder`, unless it would save little."""
    before, after = read_record(old), read_record(new)
    if max(before.unpacked_size, after.unpacked_size) > LARGEST:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        base = _base(*unpack_archive(old, Path(scratch)))
    tar = tar_of(new)
    ways = [bsdiff4.diff(base, tar)] if max(len(base), len(tar)) <= _LARGEST_FOR_BSDIFF else []
    if not ways or len(ways[0]) > new.stat().st_size / 10:
        ways.append(_zstd_delta(base, tar))
    data = min(ways, key=len)
    if len(data) > 0.8 * new.stat().st_size:
        return None
    digest = hashlib.sha256(data).hexdigest()
    name = f"{after.stem}.from-{before.id[:12]}.{digest[:8]}.delta"
    with replacing(folder / name) as file:
        file.write_bytes(data)
    return Delta(
        base=before.id,
        url=url_of_folder + name,
        sha256=digest,
        size=len(data),
        tar_sha256=hashlib.sha256(tar).hexdigest(),
        tar_size=len(tar),
    )


def apply_delta(delta: Delta, file: Path, record: Record, top: Path, archive: Path) -> None:
    """From the build at `top`, write an archive with the files of the new one."""
    base, data, size = _base(record, top), file.read_bytes(), min(delta.tar_size, 2 * LARGEST)
    try:
        tar = (_from_bsdiff if data.startswith(_BSDIFF) else _from_zstd)(base, data, size)
    except (zstandard.ZstdError, ValueError, OSError, EOFError):
        tar = b""
    if hashlib.sha256(tar).hexdigest() != delta.tar_sha256:
        raise DownloadError("hash-mismatch", "The delta does not give the build that the manifest names.", "")
    archive.write_bytes(zstandard.compress(tar, 1))


def _zstd_delta(base: bytes, tar: bytes) -> bytes:
    reach = max((len(base) + len(tar)).bit_length(), zstandard.WINDOWLOG_MIN)
    # The level's own tables would remember only the last few megabytes of the base.
    table = min(reach, _MOST_TABLE_LOG)
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, window_log=reach, chain_log=table, hash_log=table - 2, write_checksum=True
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(base), compression_params=parameters).compress(tar)


def _from_zstd(base: bytes, data: bytes, size: int) -> bytes:
    decompressor = zstandard.ZstdDecompressor(_dictionary(base), max_window_size=1 << 30)
    with decompressor.stream_reader(io.BytesIO(data)) as reader:
        return reader.read(size + 1)


def _from_bsdiff(base: bytes, data: bytes, size: int) -> bytes:
    """The library would expand whatever it is given. The header ends in the size of the result."""
    if int.from_bytes(data[_BSDIFF_HEADER - 8 : _BSDIFF_HEADER], "little") != size:
        return b""
    with bz2.open(io.BytesIO(data[_BSDIFF_HEADER:])) as blocks:
        # They hold the result's bytes, and 24 more for each match of at least 8.
        if len(blocks.read(5 * size)) == 5 * size:
            return b""
    return bytes(bsdiff4.patch(base, data))


def _base(record: Record, top: Path) -> bytes:
    return b"".join((top / name).read_bytes() for name in (RECORD_NAME, *sorted(record.files)))


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT)
