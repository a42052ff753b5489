"""One git commit in one file, which is checked and unpacked without git.

The file is a zstd stream of objects as `git cat-file --batch` prints them: the commit, then its tree,
depth first. Each object is named by the one above it, so reading it checks every byte against the commit.
"""

import hashlib
import io
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import zstandard

from ortbuild.util.errors import DownloadError, InputError
from ortbuild.util.unpack import MAX_DEPTH, Member

_HEADER = re.compile(rb"[0-9a-f]{40} (commit|tree|blob) (\d{1,12})\n")
_TREE_ENTRY = re.compile(rb"([0-7]+) ([^\0]+)\0(.{20})", re.DOTALL)
_MAX_OBJECT_BYTES = 2 * 10**9
_KIND, _TREE, _LINK, _SUBMODULE = 0o170000, 0o040000, 0o120000, 0o160000


def snapshot_members(snapshot: Path, commit: str) -> Iterator[Member]:
    with snapshot.open("rb") as compressed:
        stream = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(compressed), 1 << 20)
        try:
            tree = _read_object(stream, commit.lower()).removeprefix(b"tree ")[:40]
            yield from _walk(stream, tree.decode(errors="replace"), "")
        except (zstandard.ZstdError, ValueError) as error:
            raise DownloadError(
                "hash-mismatch",
                f"The files of commit {commit} are damaged: {error}.",
                "Run the same command again, which fetches them again.",
            ) from error


def is_snapshot_of(snapshot: Path, commit: str) -> bool:
    try:
        for _ in snapshot_members(snapshot, commit):
            pass
    except DownloadError:
        return False
    return True


def _walk(stream: IO[bytes], tree: str, folder: str) -> Iterator[Member]:
    if folder.count("/") > MAX_DEPTH:
        raise InputError(
            "archive-too-large",
            f"The commit is over the limit of {MAX_DEPTH} nested folders.",
            "Check that this is the right repository.",
        )
    for digits, name, object_id in _TREE_ENTRY.findall(_read_object(stream, tree)):
        path, mode = folder + os.fsdecode(name), int(digits, 8)
        if mode & _KIND == _TREE:
            yield from _walk(stream, object_id.hex(), f"{path}/")
        elif mode & _KIND == _SUBMODULE:
            yield Member(path, "folder")
        elif mode & _KIND == _LINK:
            yield Member(path, "link", target=os.fsdecode(_read_object(stream, object_id.hex())))
        else:
            data = _read_object(stream, object_id.hex())
            yield Member(path, "file", len(data), bool(mode & 0o100), open=partial(io.BytesIO, data))


def _read_object(stream: IO[bytes], object_id: str) -> bytes:
    header = _HEADER.fullmatch(stream.readline(80))
    if not header or int(header[2]) > _MAX_OBJECT_BYTES:
        raise ValueError(f"object {object_id} is missing, or over {_MAX_OBJECT_BYTES:,} bytes")
    data = stream.read(int(header[2]))
    stream.read(1)
    digest = hashlib.sha1(b"%s %s\0" % (header[1], header[2]))
    digest.update(data)
    if digest.hexdigest() != object_id:
        raise ValueError(f"object {object_id} has the hash {digest.hexdigest()}")
    return data
