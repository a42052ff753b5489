"""The toolchain's runtime libraries that are inside a build."""

import functools
import tomllib
from pathlib import Path

from pydantic import Field

from ortbuild.archive.attestations.upstream import respelled
from ortbuild.archive.record import Record
from ortbuild.recipe.model import Table, When


class ToolchainLibrary(Table):
    name: str
    when: list[When]
    """It is linked in if any of these holds."""
    licence: str | None = None
    cpes: list[str] = Field(default=[])
    versions: dict[str, dict[str, str]]
    """By key of the record's `toolchain`, patterns for its value, and the version that each gives."""

    def version_in(self, record: Record) -> str | None:
        found = (respelled(record.toolchain.get(key, ""), each) for key, each in self.versions.items())
        return next(filter(None, found), None)


def runtimes_in(record: Record) -> list[ToolchainLibrary]:
    return [row for row in _rows() if not record.imported and any(map(record.target.meets, row.when))]


@functools.cache
def _rows() -> list[ToolchainLibrary]:
    document = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return [ToolchainLibrary.model_validate(row) for row in document["libraries"]]
