"""What the exports share: unpacking an archive with its files checked, and running a packaging tool."""

import importlib.util
from pathlib import Path

from ortbuild.archive.contents import differences
from ortbuild.archive.read import refuse_secrets, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.util import process
from ortbuild.util.errors import BuildError, InputError, MissingTool
from ortbuild.util.urls import redact

TEMPLATES = Path(__file__).with_name("templates")


def unpack_checked(archive: Path, into: Path) -> tuple[Record, Path]:
    record, top = unpack_archive(archive, into)
    if record.is_plugin:
        message = f"{archive} is a plugin, and only a runtime can be exported."
        raise InputError("not-a-library", message, "Ship it through a manifest, as an add-on.")
    if errors := differences(record, top):
        raise InputError("damaged-archive", f"{archive}: {'; '.join(errors)}.", "Download or build it again.")
    refuse_secrets(record, archive)
    return record, top


def require_package(name: str) -> None:
    if not importlib.util.find_spec(name.replace("-", "_")):
        raise MissingTool(
            "missing-tool", f"This export needs the package {name}.", f"Run `pip install {name}`."
        )


def require_success(tool: str, finished: process.Completed) -> None:
    if not finished.ok:
        tail = redact("\n".join(finished.output.strip().splitlines()[-8:]))
        raise BuildError("export-failed", f"{tool} failed:\n{tail}", "Fix that, and run the command again.")
