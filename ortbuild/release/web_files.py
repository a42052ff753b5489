"""A WebAssembly module, its glue and its licences, served beside its archive in a folder of the same name."""

import hashlib
import posixpath
from pathlib import Path
from urllib.parse import quote

from ortbuild.archive import licences
from ortbuild.archive.read import read_members, read_record
from ortbuild.archive.record import Record
from ortbuild.release.model import File, WebFiles
from ortbuild.util.errors import InputError
from ortbuild.util.outputs import OutputKind


def served_files(archive: Path, record: Record) -> dict[str, tuple[str, bytes]]:
    """The name and the content of each, by its key in `WebFiles`."""
    top, pair = f"{record.stem}/", {"glue": record.glue or "", "wasm": record.library}
    wanted = {*pair.values(), *(name for name in record.files if name.startswith(f"{licences.FOLDER}/"))}
    members = read_members(archive, lambda name: name.removeprefix(top) in wanted)
    contents = {name.removeprefix(top): data for name, data in members.items()}
    if missing := [name for name in pair.values() if name not in contents or name not in record.files]:
        raise InputError("not-an-archive", f"{record.stem} is missing {missing[0]}.", "Build it again.")
    files = {key: (posixpath.basename(name), contents.pop(name)) for key, name in pair.items()}
    return files | ({"licenses": (licences.JOINED, licences.joined(contents))} if contents else {})


def describe_web_files(archive: Path, record: Record, folder_url: str) -> WebFiles:
    def file(name: str, data: bytes) -> File:
        url = folder_url + quote(f"{record.stem}/{name}")
        return File(url=url, sha256=hashlib.sha256(data).hexdigest(), size=len(data))

    return WebFiles(**{key: file(*served) for key, served in served_files(archive, record).items()})


def extract_web_files(archive: Path, folder: Path) -> list[Path]:
    record = read_record(archive)
    files = {folder / record.stem / name: data for name, data in served_files(archive, record).values()}
    for path, data in files.items():
        OutputKind.exactly("the file of this build", data).write(path, data)
    return list(files)
