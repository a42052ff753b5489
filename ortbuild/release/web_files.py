"""The two files of a WebAssembly module, served beside its archive in a folder of the same name."""

from __future__ import annotations

import posixpath
from pathlib import Path
from urllib.parse import quote

from ortbuild.archive.read import read_members, read_record
from ortbuild.archive.record import Record
from ortbuild.release.model import File, WebFiles
from ortbuild.util.errors import InputError
from ortbuild.util.files import replacing


def loose_files(record: Record, url_of_folder: str) -> WebFiles:
    def file(name: str | None) -> File:
        if name is None or name not in record.files:
            raise InputError("not-an-archive", f"{record.stem} lacks {name}.", "Build it again.")
        return File(url=url_of_folder + quote(_place(record, name)), **record.files[name].model_dump())

    return WebFiles(glue=file(record.glue), wasm=file(record.library))


def write_loose(archive: Path, folder: Path) -> list[Path]:
    record = read_record(archive)
    places = {
        f"{record.stem}/{name}": folder / _place(record, name)
        for name in (record.glue, record.library)
        if name
    }
    for name, data in read_members(archive, places.__contains__).items():
        with replacing(places[name]) as scratch:
            scratch.write_bytes(data)
    return list(places.values())


def _place(record: Record, name: str) -> str:
    return f"{record.stem}/{posixpath.basename(name)}"
