"""Unpacking tar, zip and .deb files, with no member able to reach outside its folder."""

import bz2
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from operator import methodcaller
from pathlib import Path
from typing import IO, Literal, cast

import zstandard

from ortbuild.util.ar import AR_MAGIC, ar_members
from ortbuild.util.errors import InputError
from ortbuild.util.files import open_regular, remove
from ortbuild.util.link_copies import LINKS_ARE_COPIES, follow
from ortbuild.util.windows_files import extended, is_unusable_name, patiently

MAX_MEMBERS = 500_000
MAX_BYTES = 16 * 10**9
MAX_DEPTH = 100
_MAX_LINK_BYTES = 4096
_CHUNK = 1 << 20
_MAX_READ_BYTES = 16 * _CHUNK
_ESCAPE = re.compile(r"^[/\\]|^[A-Za-z]:|(?:^|[/\\])\.\.(?:[/\\]|$)|\0")
_FORMAT_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    lzma.LZMAError,
    zlib.error,
    zstandard.ZstdError,
    EOFError,
    UnicodeError,
    NotImplementedError,
)


@dataclass(frozen=True, slots=True)
class Member:
    """One entry of an archive, a git tree or a folder."""

    name: str
    kind: Literal["file", "folder", "link", "hard link", "special"]
    size: int = 0
    executable: bool = False
    target: str = ""
    open: Callable[[], IO[bytes]] = io.BytesIO
    """Valid until the next member is read."""


def escapes(path: str) -> bool:
    """Whether a path is absolute or has a `..`, on any platform."""
    return _ESCAPE.search(path) is not None


def is_below(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def unpack(
    archive: Path,
    into: Path,
    *,
    take: Mapping[str, str] = {},
    skip: Sequence[str] = (),
    label: str = "",
    require_end: bool = False,
) -> None:
    """Unpack into a new or empty folder. The format is detected from the first bytes.

    A single top folder is stripped, except from a .deb. `take` and `skip` name paths after that.
    Without a hash to check, only `require_end` tells a whole tar file from one that ends between members.
    """
    label = label or str(archive)
    with _reading(label), archive.open("rb") as stream:
        strip = stream.read(len(AR_MAGIC)) != AR_MAGIC
        try:
            _Writer(into, label, take, skip, strip).write(_members(stream, require_end))
        except _NoSingleTopFolder:
            # Listing the names first would decompress every archive twice, for the sake of a few.
            _Writer(into, label, take, skip).write(_members(stream, require_end))


def require_packed(archive: Path) -> None:
    """Refuse a file that `unpack` cannot read, by its first member."""
    with _reading(str(archive)), open_regular(archive) as stream:
        if not next(_members(stream, require_end=False), None):
            raise EOFError("it holds nothing")


def extract_tar(tar: tarfile.TarFile, into: Path, *, label: str) -> None:
    """Unpack an open tar stream, with its paths as they are. No link may leave its top folder."""
    with _reading(label):
        _Writer(into, label, {}, (), links_keep_top=True).write(_tar_members(tar))


def write_members(
    members: Iterable[Member],
    into: Path,
    *,
    label: str,
    take: Mapping[str, str] = {},
    skip: Sequence[str] = (),
) -> None:
    _Writer(into, label, take, skip).write(members)


@contextmanager
def _reading(label: str) -> Iterator[None]:
    try:
        yield
    except (*_FORMAT_ERRORS, OSError) as error:
        # bz2 reports bad data as an OSError with no number.
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise InputError(
            "bad-archive",
            f"{label} is damaged, or is not a tar, zip or .deb file: {error}.",
            "Check that this is the right file, and get it again from where it was made.",
        ) from error


def _members(stream: IO[bytes], require_end: bool) -> Iterator[Member]:
    stream.seek(0)
    magic = stream.read(len(AR_MAGIC))
    if magic.startswith((b"PK\3\4", b"PK\5\6")):
        with zipfile.ZipFile(stream) as archive:
            yield from (_zip_member(archive, info) for info in archive.infolist())
        return
    stream.seek(0)
    packed = _deb_data(stream) if magic == AR_MAGIC else stream
    with tarfile.open(fileobj=cast(IO[bytes], _ReadAhead(_decompressed(packed))), mode="r:") as tar:
        yield from _tar_members(tar)
        if require_end and tar.fileobj.tell() < tar.offset + tarfile.BLOCKSIZE:
            raise EOFError("it is cut short")


def _decompressed(stream: IO[bytes]) -> IO[bytes]:
    magic = stream.read(6)
    stream.seek(0)
    if magic.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.GzipFile(fileobj=stream))
    if magic == b"\xfd7zXZ\0":
        return lzma.LZMAFile(stream)
    if magic.startswith(b"BZh"):
        return bz2.BZ2File(stream)
    if magic.startswith(b"\x28\xb5\x2f\xfd"):
        return zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True, closefd=False)
    return stream


class _ReadAhead:
    """Forward-only reading in large blocks. The decompressors' own `seek` goes 8 KB at a time."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._block, self._block_start, self._position = stream, b"", 0, 0

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._block_start:
            raise tarfile.ReadError("a member points backwards")
        self._position = position

    def read(self, size: int) -> bytes:
        if size > _MAX_READ_BYTES:
            raise tarfile.ReadError(f"a header is over the limit of {_MAX_READ_BYTES:,} bytes")
        data = b""
        while True:
            offset = self._position - self._block_start
            part = self._block[offset : offset + size - len(data)]
            data += part
            self._position += len(part)
            if len(data) >= size:
                return data
            self._block_start += len(self._block)
            self._block = self._stream.read(_CHUNK)
            if not self._block:
                return data

    def seekable(self) -> bool:
        return True


def _deb_data(stream: IO[bytes]) -> IO[bytes]:
    """A .deb is an ar archive, in which `data.tar.*` holds the files to install."""
    for member in ar_members(stream.read()):
        if member.name.startswith("data.tar"):
            return io.BytesIO(member.data)
    raise EOFError("it has no data.tar")


def _tar_members(tar: tarfile.TarFile) -> Iterator[Member]:
    for info in tar:
        if info.isreg():
            contents = cast(Callable[[], IO[bytes]], partial(tar.extractfile, info))
            yield Member(info.name, "file", info.size, bool(info.mode & stat.S_IXUSR), open=contents)
        elif info.issym() or info.islnk():
            yield Member(info.name, "link" if info.issym() else "hard link", target=info.linkname)
        else:
            yield Member(info.name, "folder" if info.isdir() else "special")


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Member:
    # Windows PowerShell writes zip files with backslashes.
    name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16
    if info.flag_bits & 1:
        raise NotImplementedError(f"{name} is encrypted")
    if name.endswith("/"):
        return Member(name, "folder")
    if stat.S_ISLNK(mode):
        with archive.open(info) as target:
            return Member(name, "link", target=target.read(_MAX_LINK_BYTES).decode())
    return Member(name, "file", info.file_size, bool(mode & stat.S_IXUSR), open=partial(archive.open, info))


class _NoSingleTopFolder(Exception):
    pass


def _normalize(path: str) -> str:
    return "/".join(part for part in path.split("/") if part not in ("", "."))


class _Writer:
    """Links are made last, so that nothing is ever written through one."""

    def __init__(
        self,
        into: Path,
        label: str,
        take: Mapping[str, str],
        skip: Sequence[str],
        strip: bool = False,
        *,
        links_keep_top: bool = False,
    ) -> None:
        self._links_keep_top = links_keep_top
        self._into, self._label, self._strip = extended(into), label, strip
        self._take = {f"{_normalize(old)}/".lstrip("/"): _normalize(new) for old, new in take.items()}
        self._skip = tuple(f"{_normalize(path)}/" for path in skip)
        self._missing = set(self._take)
        self._top = ""
        self._folders = {""}
        self._files: set[str] = set()
        self._count = self._size = 0
        self._links: dict[str, str] = {}
        for path in take.values():
            self._check_name(path)

    def write(self, members: Iterable[Member]) -> None:
        self._into.mkdir(parents=True, exist_ok=True)
        for member in members:
            self._admit(member.size)
            if path := self._destination(member.name, member.kind == "folder"):
                self._add(member, path)
        if self._missing:
            raise InputError(
                "missing-member",
                f"{self._label} has no {', '.join(sorted(path.rstrip('/') for path in self._missing))}.",
                "Check that this is the right source, and the paths that the recipe takes from it.",
            )
        self._make_links()

    def _admit(self, size: int) -> None:
        self._count, self._size = self._count + 1, self._size + size
        if self._count > MAX_MEMBERS or self._size > MAX_BYTES:
            raise self._too_large(f"{MAX_MEMBERS:,} members and {MAX_BYTES:,} unpacked bytes")

    def _destination(self, name: str, is_folder: bool) -> str:
        """A member's path in the output folder, or an empty string if it is left out."""
        self._check_name(name)
        path = _normalize(name)
        if self._strip and path:
            top, _, path = path.partition("/")
            self._top = self._top or top
            if top != self._top or not (path or is_folder):
                for written in {*self._folders, *self._files} - {""}:
                    remove(self._into / written.partition("/")[0])
                raise _NoSingleTopFolder
        inside = f"{path}/"
        if inside.startswith(self._skip):
            return ""
        if not self._take:
            return path
        matches = [old for old in self._take if inside.startswith(old)]
        if not matches:
            return ""
        self._missing.difference_update(matches)
        old = max(matches, key=len)
        return _normalize(f"{self._take[old]}/{path[len(old) :]}")

    def _check_name(self, name: str) -> None:
        if escapes(name):
            raise self._unsafe(name, "would be written outside its folder")
        if name.count("/") > MAX_DEPTH:
            raise self._too_large(f"{MAX_DEPTH} nested folders")

    def _add(self, member: Member, path: str) -> None:
        if is_unusable_name(path):
            raise InputError(
                "unsafe-archive",
                f"Cannot unpack {self._label}: Windows allows no file named {path!r}.",
                "Use another host, or if it is a recipe's source, name that path under its `skip`.",
            )
        if member.kind == "folder":
            self._make_folder(path)
            return
        self._make_folder(path.rpartition("/")[0])
        if member.kind == "link":
            self._links[path] = member.target
        elif member.kind == "file":
            with member.open() as source, self._create(path, member.executable) as output:
                shutil.copyfileobj(source, output, min(member.size + 1, _CHUNK))
        elif member.kind == "hard link":
            original = "" if escapes(member.target) else self._destination(member.target, False)
            if original not in self._files or original == path:
                raise self._unsafe(member.name, f"is a hard link to {member.target!r}, which is not unpacked")
            self._copy(original, path)
        else:
            raise self._unsafe(member.name, "is a device or a pipe")

    def _copy(self, original: str, path: str) -> None:
        file = self._into / original
        self._admit(file.stat().st_size)
        with file.open("rb") as source, self._create(path, os.access(file, os.X_OK)) as output:
            shutil.copyfileobj(source, output)

    def _make_folder(self, path: str) -> None:
        if path not in self._folders:
            self._make_folder(path.rpartition("/")[0])
            folder = self._into / path
            if path in self._files or folder.is_symlink():
                raise self._unsafe(path, "is both a folder and a file or link")
            folder.mkdir(exist_ok=True)
            self._folders.add(path)

    def _create(self, path: str, executable: bool) -> IO[bytes]:
        if path in self._folders:
            raise self._unsafe(path, "is both a folder and a file")
        self._files.add(path)
        opener = partial(os.open, mode=0o755 if executable else 0o644)
        name = f"{self._into}{os.sep}{path.replace('/', os.sep)}"
        try:
            return open(name, "xb", _CHUNK >> 4, opener=opener)
        except FileExistsError:
            patiently(Path(name).unlink)
            return open(name, "xb", opener=opener)

    def _make_links(self) -> None:
        for path, target in self._links.items():
            if not target or "\0" in target or os.path.lexists(self._into / path):
                raise self._unsafe(path, f"is a link to {target!r}, through which others would be written")
        if LINKS_ARE_COPIES:
            self._copy_links()
            return
        for path, target in self._links.items():
            (self._into / path).symlink_to(target)
        # A link that escapes through another link can be detected only once all of them exist.
        root = self._into.resolve()
        for path, target in self._links.items():
            top = root / path.partition("/")[0] if self._links_keep_top else root
            if Path(target).is_absolute() or not Path(os.path.realpath(root / path)).is_relative_to(top):
                for link in self._links:
                    (root / link).unlink()
                raise self._unsafe(path, f"is a link to {target!r}, outside its folder")

    def _copy_links(self) -> None:
        """A link to nothing is left out, and so is one to a folder, from a folder's copy."""
        reached = {}
        for path, target in self._links.items():
            original = follow(path, self._links)
            if original is None or (
                self._links_keep_top and not is_below(original, [path.partition("/")[0]])
            ):
                raise self._unsafe(path, f"is a link to {target!r}, outside its folder or in a loop")
            reached[path] = original
        for path, original in reached.items():
            if original in self._files:
                self._copy(original, path)
        files = sorted(self._files)
        for path, original in reached.items():
            if original in self._folders:
                start = f"{original}/".lstrip("/")
                self._make_folder(path)
                for file in takewhile(methodcaller("startswith", start), files[bisect(files, start) :]):
                    copy = f"{path}/{file.removeprefix(start)}"
                    self._make_folder(copy.rpartition("/")[0])
                    self._copy(file, copy)

    def _unsafe(self, name: str, reason: str) -> InputError:
        return InputError(
            "unsafe-archive",
            f"Refusing {self._label}: its member {name!r} {reason}.",
            "Get it again from a source that you trust, or make it again without that member.",
        )

    def _too_large(self, limit: str) -> InputError:
        return InputError(
            "archive-too-large",
            f"{self._label} is over the limit of {limit}.",
            "Check that this is the right file, or make it again with less in it.",
        )
