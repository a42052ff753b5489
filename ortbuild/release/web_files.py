"""The two files of a WebAssembly module, served beside its archive in a folder of the same name."""

import posixpath
from pathlib import Path
from urllib.parse import quote

from ortbuild.archive.read import read_members, read_record
from ortbuild.archive.record import Record
from ortbuild.release.model import File, WebFiles
from ortbuild.util.errors import InputError
from ortbuild.util.outputs import OutputKind


def describe_web_files(record: Record, folder_url: str) -> WebFiles:
    def file(name: str | None) -> File:
        if name is None or name not in record.files:
            raise InputError("not-an-archive", f"{record.stem} is missing {name}.", "Build it again.")
        return File(url=folder_url + quote(_served_path(record, name)), **record.files[name].model_dump())

    return WebFiles(glue=file(record.glue), wasm=file(record.library))


def extract_web_files(archive: Path, folder: Path) -> list[Path]:
    record = read_record(archive)
    names = filter(None, (record.glue, record.library))
    paths = {f"{record.stem}/{name}": folder / _served_path(record, name) for name in names}
    for name, data in read_members(archive, paths.__contains__).items():
        OutputKind.exactly("the file of this build", data).write(paths[name], data)
    return list(paths.values())


def _served_path(record: Record, name: str) -> str:
    return f"{record.stem}/{posixpath.basename(name)}"
