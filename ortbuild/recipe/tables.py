"""The rows under `recipes/tables`, which every recipe shares."""

# ruff: noqa: RUF012 (pydantic copies defaults, but ruff does not see that Table is a model)

from __future__ import annotations

import functools
import tomllib
from typing import Any

from pydantic import Field

from ortbuild.files import shipped
from ortbuild.recipe.model import (
    ArchName,
    Case,
    Digest,
    EpName,
    FeatureName,
    PatchEntry,
    Pin,
    PlatformName,
    Settings,
    Table,
    When,
)


class Refusal(Table):
    when: When
    message: str
    next: str


class NeedRow(Table):
    name: str
    why: str
    install: str
    when: When = Field(default_factory=When)


class Row(Settings):
    description: str
    aliases: list[str] = []
    platforms: list[PlatformName] = []
    """The only ones that it works on, if any are named."""
    cases: list[Case] = []
    needs: list[NeedRow] = []
    refuse: list[Refusal] = []


class PlatformRow(Row):
    arches: list[ArchName]
    """The first is the default on a host of another platform."""


class EpRow(Row):
    provider: str
    """Its name in `GetAvailableProviders`."""
    implies: list[EpName] = []
    instead: dict[PlatformName, EpName] = {}
    """The provider that this name stands for on some platforms."""


class FeatureRow(Row):
    implies: list[FeatureName] = []


class UpstreamPatches(Table):
    files: list[str]
    when: When = Field(default_factory=When)


class DependencyRow(Table):
    entry: str | None = None
    """Its name in `deps.txt`, where that is not its FetchContent name."""
    entry_by_host: dict[str, str] = {}
    """For a tool that runs during the build: the name in `deps.txt` for each `platform-arch` of host."""
    when: list[When] = []
    """Needed if any of these holds, or if there are none."""
    skip: list[str] = []
    patches: list[UpstreamPatches] = []
    reissued: dict[Digest, Pin] = {}
    """Pins whose server has since changed the bytes, each with a lasting copy of the same commit."""


class RuntimeRow(Table):
    skip: list[str]
    licences: list[str]


class Tables(Table):
    defaults: Settings
    runtime: RuntimeRow
    patches: list[PatchEntry]
    platforms: dict[str, PlatformRow]
    arches: dict[str, Row]
    eps: dict[str, EpRow]
    """In the runtime's order of preference."""
    features: dict[str, FeatureRow]
    dependencies: dict[str, DependencyRow]


def read_tables() -> dict[str, Any]:
    document: dict[str, Any] = {}
    for path in sorted((shipped("recipes") / "tables").glob("*.toml")):
        document |= tomllib.loads(path.read_text(encoding="utf-8"))
    return document


@functools.cache
def tables() -> Tables:
    return Tables.model_validate(read_tables())
