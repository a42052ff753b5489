"""From an archive or a bare library to a file that `dlopen` takes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ortbuild.archive.read import ZSTD_MAGIC, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.errors import InputError
from ortbuild.recipe.host import Host
from ortbuild.verify.checks import Check
from ortbuild.verify.consumer import NO_COMPILER, find_compiler, link_static
from ortbuild.verify.linkage import is_static, numbers


def obstacle(record: Record) -> str | None:
    """Why this host cannot run the build, if it cannot."""
    host = Host.current()
    if (record.platform, record.arch) != (host.platform, host.arch):
        return f"it is built for {record.platform} {record.arch}; this host is {host.platform} {host.arch}"
    if floor := record.requires.get("glibc"):
        glibc = ""
        with suppress(AttributeError, OSError, ValueError):
            glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
        if numbers(glibc) < numbers(floor):
            return f"it is built for glibc {floor} or later; this host has {glibc or 'another C library'}"
    return None


def loadable(record: Record, top: Path, compiler: Sequence[str] | None) -> Path | Check:
    """The shared library, linked beside `top` for a static build; or the `load` check that says why not."""
    if not is_static(record):
        return top / record.library
    if compiler is None:
        return Check("load", "unverified", NO_COMPILER)
    shared = top.with_name("liblinked.so")
    return link_static(top / record.library, compiler, shared) or shared


def open_library(file: Path, scratch: Path, compiler: Sequence[str] | None = None) -> Path:
    """A shared library as it is, or the one in an archive, unpacked below `scratch`."""
    with file.open("rb") as stream:
        if stream.read(len(ZSTD_MAGIC)) != ZSTD_MAGIC:
            return file
    record, top = unpack_archive(file, scratch)
    library = obstacle(record) or loadable(record, top, compiler or find_compiler())
    if isinstance(library, Path):
        return library
    why = library.detail if isinstance(library, Check) else library
    raise InputError("unusable-library", f"Cannot run {file}: {why}.", "Name a shared build for this host.")
