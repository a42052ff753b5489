"""A folder for a web server: several WebAssembly builds, and the loader that chooses among them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from ortbuild.archive.read import read_record, refuse_namesakes, without_symbols
from ortbuild.archive.wasm import describe_build, write_loader
from ortbuild.exports.unpacked import unpack_checked
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import remove, replacing


def export_web(archives: Sequence[Path], folder: Path) -> list[dict[str, object]]:
    """Earlier builds stay in the folder, unlisted, for pages that are still open."""
    records = {archive: read_record(archive) for archive in without_symbols(archives)}
    if not_modules := [archive for archive, record in records.items() if not record.glue]:
        advice = "Pass archives that were built with `--platform wasm`, and without `static`."
        raise InputError.of(
            Problem("not-a-module", f"{name} holds no WebAssembly module.", advice) for name in not_modules
        )
    refuse_namesakes(records)
    builds = []
    for record, archive in {record.id: (record, archive) for archive, record in records.items()}.values():
        assert record.glue
        # A folder for each id, so that no cache can pair the glue of one build with the module of another.
        name = f"{record.variant}-{record.id[:12]}"
        with replacing(folder / name) as destination:
            top = unpack_checked(archive, destination)[1]
            builds.append(describe_build(record, top, f"{name}/"))
            for kept in (record.glue, record.library, "licenses"):
                shutil.move(top / kept, destination)
            remove(top)
    write_loader(folder, builds)
    return builds
