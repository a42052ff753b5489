"""Finished builds in the shared cache: the archive, its symbols and its receipt, as one entry."""

import io
import zipfile
from pathlib import Path

from ortbuild.archive.read import read_record, symbols_of
from ortbuild.checks.receipt import receipt_path
from ortbuild.stores.shared import SharedCache
from ortbuild.util.errors import InputError
from ortbuild.util.files import remove, replacing, seal


def download_build(shared: SharedCache, build_id: str, archive: Path) -> bool:
    """Fill the local cache's entry, which is the folder of `archive`."""
    if not (data := shared.get(f"builds/{build_id}")):
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as packed, replacing(archive.parent) as scratch:
            scratch.mkdir()
            for file in (archive, symbols_of(archive)):
                packed.extract(file.name, scratch)
            seal(scratch)
            packed.extract(receipt_path(archive).name, scratch)
        if read_record(archive).id == build_id:
            return True
    except (zipfile.BadZipFile, KeyError, InputError):
        pass
    remove(archive.parent)
    return False


def upload_build(shared: SharedCache, build_id: str, archive: Path) -> None:
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as packed:
        for file in (archive, symbols_of(archive), receipt_path(archive)):
            packed.write(file, file.name)
    shared.put(f"builds/{build_id}", buffer.getvalue())
