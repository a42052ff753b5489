"""What the exports share: unpacking an archive with its files checked, and running a packaging tool."""

import importlib.util
from collections.abc import Collection, Sequence
from pathlib import Path

from ortbuild.archive.contents import differences
from ortbuild.archive.read import read_record, refuse_secrets, unpack_archive, without_symbols
from ortbuild.archive.record import Record
from ortbuild.recipe.tables import platform_row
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


def unpack_by_target(
    archives: Sequence[Path], into: Path, package: str, platforms: Collection[str]
) -> dict[tuple[str, str], tuple[Record, Path]]:
    """Shared libraries of one release, by platform and architecture. A universal one has several."""
    found: dict[tuple[str, str], tuple[Record, Path]] = {}
    for number, archive in enumerate(without_symbols(archives)):
        record = read_record(archive)
        if record.platform not in platforms or record.is_static:
            message = f"A {record.variant} build cannot go into {package}."
            raise InputError("not-a-library", message, f"Pass shared libraries for {' or '.join(platforms)}.")
        unpacked = unpack_checked(archive, into / str(number))
        slices = platform_row(record.platform).slices if record.arch == "universal" else ()
        for arch in [part.arch for part in slices] or [record.arch]:
            if (other := found.setdefault((record.platform, arch), unpacked)[0]).id != record.id:
                message = f"{other.stem} and {record.stem} are both for {record.platform} {arch}."
                raise InputError("usage", message, "Pass one build for each platform and architecture.")
    if len(versions := sorted({record.version for record, _ in found.values()})) > 1:
        message = f"The builds in {package} must be of one release, and these are {' and '.join(versions)}."
        raise InputError("usage", message, "Pass the archives of one.")
    return dict(sorted(found.items()))


def files_below(folder: Path, prefix: str = "") -> dict[str, Path]:
    """By their paths below it, after `prefix`."""
    files = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {prefix + path.relative_to(folder).as_posix(): path for path in files}
