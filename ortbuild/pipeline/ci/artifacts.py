"""The folder through which CI steps hand files to each other."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from ortbuild.archive.read import SUFFIX, without_symbols
from ortbuild.util.errors import InputError
from ortbuild.util.files import replacing


@dataclass(frozen=True)
class Artifacts:
    root: Path

    def build(self, name: str) -> Path:
        return self.root / "builds" / name

    def checks(self, name: str, worker: str) -> Path:
        return self.root / "checks" / name / worker

    @property
    def release(self) -> Path:
        return self.root / "release"

    @property
    def manifest(self) -> Path:
        return self.release / "manifest.json"

    def archive(self, name: str) -> Path:
        found = sorted(self.build(name).glob(f"*{SUFFIX}"))
        archives = without_symbols(found) if found else []
        if len(archives) != 1:
            message = f"{self.build(name)} holds {len(archives)} archives, and not the one of {name}."
            raise InputError("missing-archive", message, f"Put what `ortbuild ci build {name}` wrote there.")
        return archives[0]


def write_zip(folder: Path, file: Path) -> None:
    """A task's inputs go by names that are fixed before it runs, and an archive's name has its id in it."""
    with replacing(file) as scratch, zipfile.ZipFile(scratch, "w", strict_timestamps=False) as packed:
        for path in sorted(folder.rglob("*")):
            packed.write(path, path.relative_to(folder))
