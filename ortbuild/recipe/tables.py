"""The rows under `recipes/tables`, which every recipe shares."""

# ruff: noqa: RUF012 (pydantic copies defaults, but ruff does not see that Table is a model)

import functools
import json
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import Field, ValidationError

from ortbuild.recipe.model import (
    ArchName,
    Case,
    Device,
    Digest,
    EpName,
    FeatureName,
    InnerPath,
    PatchEntry,
    Pin,
    PlatformName,
    Regex,
    RuntimeRange,
    SdkName,
    Settings,
    Table,
    Version,
    VersionRange,
    WheelPin,
    When,
)
from ortbuild.recipe.rows import NO_ROWS, OwnRows, read_tables, read_tables_with
from ortbuild.util.units import version_numbers


class Refusal(Table):
    when: When
    message: str
    """`{ep}` is the provider that meets the condition."""
    next: str


class SdkWheels(Table):
    version: str
    folder: str
    """The one in each wheel that becomes the SDK's top."""
    files: list[WheelPin]


class SdkCase(Case):
    versions: VersionRange = ""
    """Narrows the SDK's range, as a release is written for the versions of its time."""
    libraries: list[str] = []


class SdkRow(Settings):
    """An SDK or tool. In its CMake options, `{root}` is its folder, `{beside}` that of its marker, and
    `{version}` its version.
    """

    why: str
    install: str
    when: When = Field(default_factory=When)
    cases: list[SdkCase] = []
    toolchain: bool = False
    """Whether it is part of a toolchain, and not a provider's."""
    worker: str | None = None
    """The kind of CI worker that comes with it."""
    markers: list[InnerPath] = []
    """Patterns for a file that tells its folder from any other. The build id covers that file."""
    version: Regex | None = None
    """A regular expression that the marker must match. Its groups are the parts of the version."""
    versions: VersionRange = ""
    parts: list[str] = []
    """Files in the marker's folder, without which it is incomplete."""
    own_files: list[InnerPath] = []
    """Patterns for all that a build may see of a folder such as `/usr`, whose C library is the host's."""
    cards: dict[str, str] = {}
    """By GPU architecture, its versions that can compile for that."""
    drivers: dict[str, str] = {}
    """The driver that came with each version. That of a major version runs the machine code of all in it."""
    libraries: list[str] = ["lib", "lib64", "bin"]
    """Its folders that may hold libraries that a build loads."""
    # Where it is looked for when the user names no folder, in this order.
    variables: list[str] = []
    xcrun: str | None = None
    vswhere: bool = False
    program: str | None = None
    """A program on PATH that is the marker, or is in its `bin`."""
    pinned: bool = False
    """Whether `toolchains/conda.toml` has a package of the same name."""
    package: str | None = None
    """A Python package that is installed beside ortbuild."""
    interpreters: list[str] = []
    """Pythons on PATH whose installation it may be, after the one that runs ortbuild."""
    any_arch: bool = False
    """Whether those three serve every architecture of the host's platform, and not only the host's."""
    folders: list[str] = []
    wheels: dict[str, SdkWheels] = {}
    """By host. They come first with `--toolchain conda`."""


class Row(Settings):
    description: str
    aliases: list[str] = []
    platforms: list[PlatformName] = []
    """The only ones that it works on, if any are named."""
    cases: list[Case] = []
    where_supported: list[Case] = []
    """Options that CMake may turn off again, where the compiler or the target cannot have them."""
    needs: list[SdkName] = []
    """Names under `sdks`."""
    links: list[str] = []
    """Patterns for the libraries of the user's machine that a build may link against."""
    refuse: list[Refusal] = []
    notices: list[str] = []
    """Files in `archive/templates` with the licences of toolchain parts that end up in the library."""

    def links_among(self, needed: Iterable[str]) -> tuple[str, ...]:
        patterns = [each.lower() for each in self.links]
        return tuple(sorted({n for n in needed if any(fnmatchcase(n.lower(), each) for each in patterns)}))

    @property
    def switch(self) -> tuple[str, str]:
        """Its first CMake option, which says whether a build has it."""
        return next(iter(self.cmake.items()), ("", ""))


class Slice(Table):
    arch: ArchName
    features: list[FeatureName] = []


class PackedRelocations(Table):
    floor: Literal["glibc", "os"]
    since: str
    """The oldest version of that which reads them."""
    flag: str


class PlatformRow(Row):
    arches: list[ArchName] = []
    """The first is the default on a host of another platform."""
    formats: list[Literal["ELF", "Mach-O", "PE", "COFF", "wasm"]] = []
    """Those of its libraries and objects."""
    names: dict[Literal["cmake", "conan", "firefox", "ndk"], str] = {}
    """What those call it."""
    oldest: str | None = None
    """The oldest version of the system that loads a build, or the CMake option that sets it."""
    api_levels: bool = False
    """Whether its versions are API levels."""
    cpus: dict[ArchName, str] = {}
    """The processor that all its machines have, where that is above the architecture's first level."""
    glibc: bool = False
    page_size: int | None = None
    """What the segments of a 64-bit library must be aligned to."""
    library: str | None = None
    """The shared library's file name, with no version."""
    framework: bool = False
    """Whether a build is an XCFramework."""
    slices: list[Slice] = []
    """What the architecture `universal` is made of."""
    static_runtime: list[str] = []
    """The archives of the C++ runtime, if a static library holds it."""
    static_links: list[str] = []
    """What a program must link beside a static library that gcc or clang made."""
    packed_relocations: PackedRelocations | None = None
    wheel_arches: dict[ArchName, str] | None = None
    """If it has wheels, the architectures that have another name in their tags."""
    runners: dict[ArchName, str] = {}
    """If CI workers run it, GitHub's label for each architecture."""

    @property
    def is_apple(self) -> bool:
        return "Mach-O" in self.formats

    @property
    def is_windows(self) -> bool:
        return "PE" in self.formats


ArchNaming = Literal["android", "apple", "binary", "conan", "firefox", "macro", "msvc", "ndk", "windows"]


class ArchRow(Row):
    bits: int = 64
    names: dict[ArchNaming, str] = {}
    """Other names for it. `binary` is that of the readers in `binary/`, and `macro` the compilers' own."""
    abi: str = ""
    """What ends its target triples."""
    runs_on: list[ArchName] = []
    """The processors that it is verified on, if not its own."""
    signed_int8: bool = False
    """Whether the optimizer leaves int8 weights signed for it."""
    blocked_layout: bool = False
    """Whether it has the NCHWc kernels."""
    half_kernels: bool = False
    """Whether it has float16 kernels, outside Apple's platforms."""


class BrowserApi(Table):
    name: str
    """The provider's in onnxruntime-web."""
    capability: str
    """The key under which the harness reports that a browser has it."""
    description: str


class ProviderLibrary(Table):
    target: str
    when: When = Field(default_factory=When)


class UserNeed(Table):
    what: str
    when: When = Field(default_factory=When)


class SoftwareAdapter(Table):
    """A stand-in for a GPU that computes on the CPU."""

    variables: dict[str, str]
    """The environment in which the plugin offers one."""
    drivers: Regex
    """What tells a Vulkan driver that is one, in its file name."""


class PluginRow(Table):
    """A provider as a library that any runtime from 1.23 on can register."""

    libraries: list[str]
    """The names that its library may have, without `lib` and the suffix."""
    runtimes: RuntimeRange
    """The versions of ONNX Runtime that its vendor's packages work with."""
    devices: list[Device] = []
    """A machine needs one of these. None if it also runs on the CPU."""
    links: list[str] = []
    """As for the provider, and besides those."""
    user_needs: list[UserNeed] | None = None
    """In place of the provider's."""
    software: SoftwareAdapter | None = None
    target: str | None = None
    """Its CMake target, if ONNX Runtime's own source has it."""


class EpRow(Row):
    provider: str
    """Its name in `GetAvailableProviders`."""
    append: str | None = None
    """The exported function that adds it to a session, or its name for the C API's general one."""
    append_flags: dict[str, int] = {}
    """By name, the arguments of that function that `verify` tries. Everything else passes 0."""
    append_options: dict[str, str] = {}
    """The general function's provider options. `{lib}` and `{so}` are a library's prefix and suffix."""
    exports: list[str] = []
    """Patterns for the symbols that its builds may export beside the C API."""
    preload: list[str] = []
    """Libraries to load from the vendor's folder first, as the system has older ones of their names."""
    plugin: PluginRow | None = None
    implies: list[EpName] = []
    instead: dict[PlatformName, EpName] = {}
    """The provider that this name stands for on some platforms."""
    until: Version | None = None
    """The release from which `implies` and `instead` no longer hold."""
    successor: EpName | None = None
    """What to use where a release has dropped it."""
    libraries: list[ProviderLibrary] = []
    """The CMake targets of libraries that ship beside the main one."""
    user_needs: list[UserNeed] = []
    """What the machine that runs it must have."""
    unmet_needs_stop: Literal["nothing", "registration", "session", "placement"] = "placement"
    """The last step that can fail on a machine without those. A failure after it is the build's."""
    throws: bool = False
    """Whether it needs C++ exceptions."""
    needs_msvc: bool = False
    """Whether MinGW cannot build it."""
    namespaces: list[str] = []
    """Those of its C++ symbols, for `size`."""
    browser: BrowserApi | None = None
    """What it runs on, if that is only in a browser."""
    online: bool = False
    """Whether its CMake files download."""
    worker: Literal["gpu", "gpu-amd"] | None = None
    """The kind of CI worker that it runs on."""
    on_cpu: bool = False
    """Whether it works in the CPU's memory, so that nothing is copied to and from it."""
    registries: list[InnerPath] = []
    """The files below the source's `onnxruntime` that list its kernels."""
    reducible: bool = False
    """Whether a reduced build takes kernels out of those."""
    memory: str | None = None
    """The C API's name for its device's memory, in which `bench` can keep tensors."""
    operator_pattern: Regex | None = None
    """For a provider that lists only names there, a regular expression whose group is one."""

    def at(self, version: str) -> Self:
        has_ended = self.until and version_numbers(version) >= version_numbers(self.until)
        return self.model_copy(update={"implies": [], "instead": {}}) if has_ended else self


class FeatureRow(Row):
    implies: list[FeatureName] = []
    unpacks: list[str] = []
    """The folders of the runtime's source that it needs, of those that other builds leave packed."""


class DependencyRow(Table):
    """What is known of a dependency before CMake runs. One with no row works too."""

    licence: str | None = None
    """In SPDX, for the SBOM."""
    repository: str | None = None
    """The project's own."""
    tag: str = "v{version}"
    """How that names a release."""
    versions: dict[Regex, str] = {}
    """Where a source spells a version otherwise than advisories do: a pattern, and what it becomes."""
    cpes: list[str] = []
    """Each `vendor:product` that NVD has for it."""
    entry: str | None = None
    """Its name in `deps.txt`, where that is not its FetchContent name."""
    entry_by_host: dict[str, str] = {}
    """For a tool that runs during the build: the name in `deps.txt` for each `platform-arch` of host."""
    when: list[When] = []
    """Expected if any of these holds, or if there are none."""
    large: bool = False
    """Whether a bundle leaves it out where it is not expected."""
    skip: list[str] = []
    reissued: dict[Digest, Pin] = {}
    """Pins whose server has since changed the bytes, each with a lasting copy of the same commit."""


class RuntimeRow(Table):
    newest_release: str
    licence: str
    skip: list[str]
    licences: list[str]


class Tables(Table):
    defaults: Settings
    refused_options: dict[str, str]
    runtime: RuntimeRow
    patches: list[PatchEntry]
    platforms: dict[str, PlatformRow]
    arches: dict[str, ArchRow]
    eps: dict[str, EpRow]
    """In the runtime's order of preference."""
    features: dict[str, FeatureRow]
    dependencies: dict[str, DependencyRow]
    sdks: dict[str, SdkRow]


def tables(own: OwnRows = NO_ROWS) -> Tables:
    """The shipped rows, with a recipe's or an archive's own."""
    return _tables(json.dumps(own))


@functools.cache
def _tables(own_as_json: str) -> Tables:
    own = json.loads(own_as_json)
    return Tables.model_validate(read_tables_with(own) if own else read_tables())


def ep_rows(own: OwnRows) -> dict[str, EpRow]:
    """With the providers that an archive's recipe defined, less any key that only a later ortbuild knows."""
    rows = tables().eps.copy()
    for name, row in own.get("eps", {}).items():
        with suppress(ValidationError):
            rows[name] = EpRow.model_validate({key: row[key] for key in row.keys() & EpRow.model_fields})
    return rows


def platform_row(name: str | None) -> PlatformRow:
    """An empty one for a name that only a later release of ortbuild knows. Likewise `arch_row`."""
    return tables().platforms.get(name or "") or PlatformRow(description="")


def arch_row(name: str) -> ArchRow:
    return tables().arches.get(name) or ArchRow(description="")


def arch_name(arch: str, naming: ArchNaming) -> str:
    return arch_row(arch).names.get(naming, arch)


def browser_api(ep: str) -> BrowserApi | None:
    return row.browser if (row := tables().eps.get(ep)) else None
