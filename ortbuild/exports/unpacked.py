"""An archive's files, checked, for a package to be made of them."""

from __future__ import annotations

import importlib.util
from pathlib import Path

from ortbuild.archive.contents import differences
from ortbuild.archive.read import unpack_archive
from ortbuild.archive.record import Record
from ortbuild.util import process
from ortbuild.util.errors import BuildError, InputError, MissingTool
from ortbuild.util.urls import redact

TEMPLATES = Path(__file__).with_name("templates")


def unpack_whole(archive: Path, into: Path) -> tuple[Record, Path]:
    record, top = unpack_archive(archive, into)
    if faults := differences(record, top):
        raise InputError("damaged-archive", f"{archive}: {'; '.join(faults)}.", "Download or build it again.")
    return record, top


def require_extra(module: str, extra: str) -> None:
    if not importlib.util.find_spec(module):
        message = f"This export needs the package {module.replace('_', '-')}."
        raise MissingTool("missing-tool", message, f"Run `pip install 'ortbuild[{extra}]'`.")


def succeeded(tool: str, finished: process.Finished) -> str:
    if not finished.ok:
        said = redact("\n".join(finished.output.strip().splitlines()[-8:]))
        raise BuildError(
            "export-failed", f"{tool} failed:\n{said}", "Mend that, and run the same command again."
        )
    return finished.output
