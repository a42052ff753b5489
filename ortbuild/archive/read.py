"""Read and unpack an archive, treating it as untrusted input."""

from __future__ import annotations

import hashlib
import io
import json
import posixpath
import shutil
import tarfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from pydantic import ValidationError

from ortbuild.archive.containers import (
    DECODING_ERRORS,
    MAGIC_BYTES,
    XZ,
    ZSTD,
    Decompressor,
    container_of,
    stem_of,
)
from ortbuild.archive.record import RECORD_NAME, Record
from ortbuild.recipe.profile import PROFILE_SUFFIX
from ortbuild.util.errors import InputError
from ortbuild.util.files import open_regular, remove, rename, replacing
from ortbuild.util.secrets import holds_secret
from ortbuild.util.unpack import escapes, extract_tar
from ortbuild.util.windows_files import extended

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

SYMBOLS_SUFFIX = f".symbols{ZSTD.suffix}"
RECORD_LIMIT = 4_000_000
UNPACKED_LIMIT = 8_000_000_000
# Room for tar's headers and padding, and for folders.
_MEMBER_BYTES = 10_000
# zstd can expand its input 32,000 times and xz 7,000, so small reads are what bounds memory.
_TAR_BUFFER = 1 << 16
_READ_BYTES = 2048
# Zeros are valid, as empty blocks. One with data gives some of it within 128 KiB.
_EMPTY_READS = 500


def models_of(archive: Path) -> Path:
    """The folder of the models that were converted for this build."""
    return archive.with_name(stem_of(archive) + ".models")


def profile_of(archive: Path) -> Path:
    return archive.with_name(stem_of(archive) + PROFILE_SUFFIX)


def symbols_of(archive: Path) -> Path:
    return archive.with_name(stem_of(archive) + SYMBOLS_SUFFIX)


def without_symbols(archives: Sequence[Path]) -> list[Path]:
    """Drop the symbols archives that a pattern such as `dist/*.tar.zst` matches along with the builds."""
    symbols = set(map(symbols_of, archives))
    return [path for path in archives if path not in symbols]


def refuse_secrets(record: Record, archive: Path) -> None:
    """A record from 0.1.0 has the recipe's `cmake` values as they were written."""
    if holds_secret(record.model_dump_json(indent=1)):
        message = f"The build record of {archive.name} holds a password or token in a URL."
        raise InputError("secret-in-record", message, "Build it again, and revoke this build.")


def refuse_namesakes(builds: Mapping[Path, Record]) -> None:
    """Of two builds of one variant, only the order of the arguments would say which counts."""
    by_variant: dict[str, dict[str, Path]] = {}
    for archive, record in builds.items():
        by_variant.setdefault(record.variant, {})[record.id] = archive
    for variant, archives in by_variant.items():
        if len(archives) > 1:
            message = (
                f"There are {len(archives)} builds of {variant}: {', '.join(map(str, archives.values()))}."
            )
            advice = "Name only the one to ship. Give builds for different models each a `--model-set NAME`."
            raise InputError("ambiguous-builds", message, advice)


def is_archive(file: Path) -> bool:
    with open_regular(file) as stream:
        return container_of(stream.read(MAGIC_BYTES)) is not None


def read_record(archive: Path) -> Record:
    """Read the build record. Only the first member is read, so later damage is not detected."""
    if archive.name.endswith(SYMBOLS_SUFFIX):
        advice = f"Pass the build's archive, {archive.name.removesuffix(SYMBOLS_SUFFIX)}{ZSTD.suffix}."
        raise InputError("not-an-archive", f"{archive} holds debug symbols, not a build.", advice)
    with _open_tar(archive, RECORD_LIMIT + 100_000, to_end=False) as tar:
        member = tar.next()
        if member is None or not member.isfile() or posixpath.basename(member.name) != RECORD_NAME:
            raise _not_an_archive(archive, f"its first member is not {RECORD_NAME}")
        if member.size > RECORD_LIMIT:
            raise _not_an_archive(archive, f"its {RECORD_NAME} is over the limit of {RECORD_LIMIT:,} bytes")
        record = _parse_record(_member_bytes(tar, member), archive)
    if member.name != f"{record.stem}/{RECORD_NAME}":
        raise _not_an_archive(archive, f"its record is at {member.name!r}, not in the folder {record.stem}")
    for path in (*record.binaries_and_bindings, record.glue or record.library, *record.files, *record.links):
        if not path or escapes(path):
            raise _unsafe_path(archive, path)
    for path, target in record.links.items():
        if escapes(posixpath.normpath(posixpath.join(posixpath.dirname(path), target))):
            raise _unsafe_path(archive, f"{path} -> {target}")
    return record


def check_archive(archive: Path) -> Record:
    """Read the whole archive to check that it is complete and matches its checksum. Returns its record."""
    record = read_record(archive)
    with _open_tar(archive, _size_limit(record)):
        return record


def read_member(archive: Path, name: str) -> bytes | None:
    return read_members(archive, name.__eq__).get(name)


def read_members(archive: Path, include: Callable[[str], bool]) -> dict[str, bytes]:
    """The contents, by name, of the regular files that `include` selects in a build or symbols archive."""
    with _open_tar(archive, UNPACKED_LIMIT) as tar:
        return {
            member.name: _member_bytes(tar, member)
            for member in tar
            if member.isfile() and include(member.name)
        }


def first_member(archive: Path) -> tarfile.TarInfo | None:
    """None if the file is not a compressed tar file."""
    with suppress(InputError), _open_tar(archive, UNPACKED_LIMIT, to_end=False) as tar:
        return tar.next()
    return None


def read_tar(archive: Path) -> bytes:
    return b"".join(tar_chunks(archive))


def tar_chunks(archive: Path) -> Iterator[bytes]:
    limit = _size_limit(read_record(archive))
    with archive.open("rb") as file:
        stream = _Decompressed(file, archive, limit)
        while chunk := stream.read(1 << 16):
            yield chunk


def hash_tar(archive: Path) -> str:
    """The same for a build in every container."""
    digest = hashlib.sha256()
    for chunk in tar_chunks(archive):
        digest.update(chunk)
    return digest.hexdigest()


def unpack_archive(archive: Path, into: Path) -> tuple[Record, Path]:
    """Unpack below `into`, all or nothing. Returns the record and the top folder."""
    # An extra pass costs milliseconds, and distinguishes a damaged archive from other extraction errors.
    record = check_archive(archive)
    top = into / record.stem
    with replacing(extended(top)) as result:
        scratch = result.with_suffix(".all.tmp")
        try:
            scratch.mkdir()
            with _open_tar(archive, _size_limit(record)) as tar:
                extract_tar(tar, scratch, label=str(archive))
            for path in scratch.iterdir():
                if path.name != record.stem:
                    raise _unsafe_path(archive, path.name)
            rename(scratch / record.stem, result)
        finally:
            remove(scratch)
    return record, top


def unpack_symbols(symbols: Path, record: Record, top: Path) -> None:
    """Unpack the symbols archive of a build, so that its top folder becomes `top`."""
    scratch = extended(top.with_name(f"{top.name}.tmp"))
    (scratch / record.stem).mkdir(parents=True)
    with _open_tar(symbols, UNPACKED_LIMIT) as tar:
        extract_tar(tar, scratch, label=str(symbols))
    rename(scratch / record.stem, top)
    remove(scratch)


def _parse_record(data: bytes, archive: Path) -> Record:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _not_an_archive(archive, f"its {RECORD_NAME} is not JSON") from error
    version = document.get("format") if isinstance(document, dict) else None
    if isinstance(version, int) and version > Record.model_fields["format"].default:
        message = f"{archive} has format {version}, which is newer than this ortbuild reads."
        raise InputError("newer-format", message, "Upgrade ortbuild.")
    try:
        return Record.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the top"
        raise _not_an_archive(archive, f"its {RECORD_NAME} is invalid at {key} ({first['msg']})") from error


def _size_limit(record: Record) -> int:
    overhead = RECORD_LIMIT + _MEMBER_BYTES * (len(record.files) + len(record.links) + 100)
    return min(record.unpacked_size + overhead, UNPACKED_LIMIT)


def _member_bytes(tar: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    stream = tar.extractfile(member)
    assert stream is not None
    # Asked for all at once, tarfile would hold several copies.
    contents = io.BytesIO()
    shutil.copyfileobj(stream, contents, _TAR_BUFFER)
    return contents.getvalue()


@contextmanager
def _open_tar(archive: Path, limit: int, *, to_end: bool = True) -> Iterator[tarfile.TarFile]:
    try:
        file = open_regular(archive)
    except OSError as error:
        message = f"Cannot read the archive {archive}: {error.strerror}."
        raise InputError("unreadable-file", message, "Check the path.") from error
    with file:
        stream = _Decompressed(file, archive, limit)
        try:
            with tarfile.open(fileobj=stream, mode="r|", bufsize=_TAR_BUFFER, encoding="utf-8") as tar:
                yield tar
        except tarfile.TarError as error:
            raise _not_an_archive(archive, f"it does not contain a complete tar file ({error})") from error
        while to_end and stream.read(1 << 20):
            pass


class _Decompressed(io.RawIOBase):
    """A size-limited reader that detects truncation, which zstandard's takes for the end of the file."""

    def __init__(self, file: BinaryIO, archive: Path, limit: int) -> None:
        self._file, self._archive, self._limit = file, archive, limit
        if not (container := container_of(file.read(MAGIC_BYTES))):
            raise _not_an_archive(archive, "it is not compressed with zstd or xz")
        file.seek(0)
        self._container = container
        self._frame: Decompressor | None = None
        self._pending = memoryview(b"")
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        empty_reads = 0
        while not self._pending:
            if (empty_reads := empty_reads + 1) > _EMPTY_READS:
                raise _damaged(self._archive, "it holds a long run of empty blocks")
            data = (self._frame and self._frame.unused_data) or self._file.read(_READ_BYTES)
            if not self._frame or self._frame.eof:
                if not data:
                    return 0
                self._frame = self._container.decompressor(data)
            elif not data:
                raise _damaged(self._archive, "it is cut short")
            try:
                self._pending = memoryview(self._frame.decompress(data))
            except DECODING_ERRORS as error:
                raise _damaged(self._archive, str(error)) from error
        target = memoryview(buffer)
        count = min(len(target), len(self._pending))
        target[:count], self._pending = self._pending[:count], self._pending[count:]
        self._bytes_read += count
        if self._bytes_read > self._limit:
            raise _damaged(self._archive, f"it expands past {self._limit:,} bytes, the limit for it")
        return count


def _not_an_archive(archive: Path, reason: str) -> InputError:
    advice = f"Pass a {ZSTD.suffix} or {XZ.suffix} file that `ortbuild build` wrote."
    return InputError("not-an-archive", f"{archive} is not an ortbuild archive: {reason}.", advice)


def _damaged(archive: Path, reason: str) -> InputError:
    return InputError("damaged-archive", f"{archive} is damaged: {reason}.", "Download or build it again.")


def _unsafe_path(archive: Path, path: str) -> InputError:
    advice = "Do not use it. Get the archive again from a source that you trust."
    return InputError("unsafe-archive", f"{archive} has a path outside its folder: {path!r}.", advice)
