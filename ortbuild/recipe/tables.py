"""The rows under `recipes/tables`, which every recipe shares."""

# ruff: noqa: RUF012 (pydantic copies defaults, but ruff does not see that Table is a model)

from __future__ import annotations

import functools
from typing import Literal

from pydantic import Field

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
    WheelPin,
    When,
)
from ortbuild.recipe.rows import read_tables


class Refusal(Table):
    when: When
    message: str
    next: str


class SdkWheels(Table):
    version: str
    folder: str
    """The one in each wheel that becomes the SDK's top."""
    files: list[WheelPin]


class SdkRow(Settings):
    """An SDK or tool. In its CMake options, `{root}` is its folder and `{beside}` that of its marker."""

    why: str
    install: str
    when: When = Field(default_factory=When)
    cases: list[Case] = []
    toolchain: bool = False
    """Whether it is part of a toolchain, and not a provider's."""
    markers: list[str] = []
    """Patterns for a file that tells its folder from any other. The build id covers that file."""
    version: str | None = None
    """A regular expression that the marker must match. Its groups are the parts of the version."""
    versions: str = ""
    parts: list[str] = []
    """Files beside the marker, without which it is incomplete."""
    cards: dict[str, str] = {}
    """By GPU architecture, its versions that can compile for that."""
    drivers: dict[str, str] = {}
    """By its major version, the oldest driver that runs what it compiles."""
    libraries: list[str] = ["lib", "lib64", "bin"]
    """Its folders that may hold libraries that a build loads."""
    # Where it is looked for when the user names no folder, in this order.
    variables: list[str] = []
    xcrun: str | None = None
    vswhere: bool = False
    program: str | None = None
    """A program on PATH that is the marker."""
    pinned: bool = False
    """Whether `toolchains/conda.toml` has it, under the same name."""
    folders: list[str] = []
    wheels: dict[str, SdkWheels] = {}
    """By host. They come first with `--toolchain conda`."""


class Row(Settings):
    description: str
    aliases: list[str] = []
    platforms: list[PlatformName] = []
    """The only ones that it works on, if any are named."""
    cases: list[Case] = []
    needs: list[str] = []
    """Names under `sdks`."""
    links: list[str] = []
    """Patterns for the libraries of the user's machine that a build may link against."""
    refuse: list[Refusal] = []


class Slice(Table):
    arch: ArchName
    features: list[FeatureName] = []


class PlatformRow(Row):
    arches: list[ArchName]
    """The first is the default on a host of another platform."""
    oldest: str | None = None
    """The oldest version of the system that loads a build, or the CMake option that sets it."""
    slices: list[Slice] = []
    """What the architecture `universal` is made of."""


class ProviderLibrary(Table):
    target: str
    when: When = Field(default_factory=When)


class UserNeed(Table):
    what: str
    when: When = Field(default_factory=When)


class EpRow(Row):
    provider: str
    """Its name in `GetAvailableProviders`."""
    append: str | None = None
    """The exported function that adds it to a session, or its name for the C API's general one."""
    implies: list[EpName] = []
    instead: dict[PlatformName, EpName] = {}
    """The provider that this name stands for on some platforms."""
    libraries: list[ProviderLibrary] = []
    """The CMake targets of libraries that ship beside the main one."""
    user_needs: list[UserNeed] = []
    """What the machine that runs it must have."""
    online: bool = False
    """Whether its CMake files download."""
    worker: Literal["gpu", "gpu-amd"] | None = None
    """The kind of CI worker that it runs on."""
    on_cpu: bool = False
    """Whether it works in the CPU's memory, so that nothing is copied to and from it."""
    registries: list[str] = []
    """The files below the source's `onnxruntime` that list its kernels."""
    reducible: bool = False
    """Whether a reduced build takes kernels out of those."""
    memory: str | None = None
    """The C API's name for its device's memory, in which `bench` can keep tensors."""
    operator_pattern: str | None = None
    """For a provider that lists only names there, a regular expression whose group is one."""


class FeatureRow(Row):
    implies: list[FeatureName] = []


class UpstreamPatches(Table):
    files: list[str]
    when: When = Field(default_factory=When)


class DependencyRow(Table):
    licence: str | None = None
    """In SPDX, for the SBOM."""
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
    licence: str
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
    sdks: dict[str, SdkRow]


@functools.cache
def tables() -> Tables:
    return Tables.model_validate(read_tables())
