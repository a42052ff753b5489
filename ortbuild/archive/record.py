"""The build record, `ortbuild.json`: the first member of every archive."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ortbuild.recipe.kernels import RequiredOperator
from ortbuild.recipe.names import providers_on
from ortbuild.recipe.plan import PLUGIN, AuditPolicy, DebianFile, Flags, GitCommit, WebFile, WheelFile
from ortbuild.recipe.target import Target

RECORD_NAME = "ortbuild.json"
_NAME = r"^[A-Za-z0-9][A-Za-z0-9._+-]*$"


class _Frozen(BaseModel):
    # Unknown keys are ignored, so that a later release can add some.
    model_config = ConfigDict(frozen=True, defer_build=True)


class SourceRecord(_Frozen):
    name: str
    version: str
    pin: str
    """`git:COMMIT`, `sha256:HEX`, `sha1:HEX`, or `tree:HEX` for the contents of a local folder."""
    origin: GitCommit | WebFile | DebianFile | WheelFile | None = None
    """Where to get it again, with no credentials and no local paths."""


class PatchRecord(_Frozen):
    name: str
    source: str
    sha256: str


class SkippedPatchRecord(_Frozen):
    name: str
    source: str
    reason: str
    """`already-upstream`, or for an optimization `drifted` or `build-failed`."""

    @property
    def is_fallback(self) -> bool:
        return self.reason != "already-upstream"


class CustomOpsRecord(_Frozen):
    name: str
    function: str
    files: dict[str, str]
    """The sha256 of each source."""
    flags: tuple[str, ...]


class WasmRecord(_Frozen):
    """The settings that a program must share with a WebAssembly build."""

    emscripten: str
    threads: bool
    exceptions: Literal["caught", "caught-at-api", "uncaught", "disabled"]


class CudaRecord(_Frozen):
    """What a machine must have for the CUDA provider to start."""

    arches: tuple[str, ...]
    """Compute capabilities, such as `80`. With `+ptx`, the driver can compile it for any later GPU."""
    toolkit: str
    driver: str | None
    """The oldest driver that works, if it is known for that toolkit."""
    libraries: tuple[str, ...] = ()
    """File names of the NVIDIA libraries that the provider loads."""


class FileRecord(_Frozen):
    sha256: str
    size: int


class Record(_Frozen):
    format: Literal[1] = 1
    id: str = Field(pattern=r"^[0-9a-f]{64}$")
    """The build id."""
    recipe: str
    version: str = Field(pattern=_NAME)
    api_version: int
    """Its `ORT_API_VERSION`."""
    snapshot: bool
    """True for a development commit, which guarantees only `api_version - 1`."""
    variant: str = Field(pattern=_NAME)
    platform: str
    arch: str
    eps: tuple[str, ...]
    """Its providers, in order of preference."""
    providers: tuple[str, ...]
    """The same, as `GetAvailableProviders` names them."""
    features: tuple[str, ...]
    requires: dict[str, str]
    """The floors: `glibc`, `os` with a version or API level, and `cpu`. A plugin has `runtime`, a range of
    ONNX Runtime's versions.
    """
    devices: tuple[str, ...] = ()
    """For a plugin, the kinds of device of which a machine needs one."""
    imported: str | None = None
    """The name of the package that it was taken from, if somebody else built it."""
    library: str
    """The main library, as a path below the top folder."""
    libraries: tuple[str, ...] = ()
    """Paths of provider libraries, and of the other slices of an XCFramework."""
    bindings: dict[str, str] = {}
    """For `python` and `java`, the path of the native module. The rest is in `share/bindings/NAME`."""
    import_library: str | None = None
    link_libraries: tuple[str, ...] = ()
    """Libraries that a program must link along with the static library."""
    user_needs: dict[str, tuple[str, ...]] = {}
    """By provider, what the machine that runs it must have."""
    audit: AuditPolicy = AuditPolicy()
    """The recipe's exceptions."""
    unsigned_id: str | None = None
    """For a signed build, the id that it had before."""
    slices: dict[str, str] = {}
    """For a universal build, the id of each variant in it."""
    glue: str | None = None
    """The JavaScript of a WebAssembly module. The two work only as a pair."""
    wasm: WasmRecord | None = None
    """What a program must share with a WebAssembly build. `exceptions` is `caught`, `caught-at-api`,
    `uncaught` or `disabled`.
    """
    cuda: CudaRecord | None = None
    """Its compute capabilities, the oldest driver, and the files of NVIDIA's that it loads."""
    custom_ops: tuple[CustomOpsRecord, ...] = ()
    operators: tuple[RequiredOperator, ...] | None = None
    """For a reduced build, each domain, operator, opset and list of types that it was made for."""
    model_set: str | None = None
    """The name by which a host asks for those."""
    profile: str | None = None
    """The sha256 of the profile that it was optimized with."""
    source_set: str
    sources: tuple[SourceRecord, ...]
    """Every source that was used, with its pin."""
    patches: tuple[PatchRecord, ...]
    skipped_patches: tuple[SkippedPatchRecord, ...] = ()
    """`reason` is `already-upstream`, or for an optimization `drifted` or `build-failed`."""
    own_rows: dict[str, dict[str, dict[str, Any]]] = {}
    """The providers and features of this build that its recipe defines, by table and name."""
    cmake: dict[str, str]
    flags: Flags | None = None
    """Those of the recipe and the tables, with paths and secrets masked. Release 0.1.0 recorded none."""
    slice_flags: dict[str, Flags | None] = {}
    """For a universal build, those of each variant in it."""
    toolchain: dict[str, str]
    sdks: dict[str, str] = {}
    """The version and digest of each SDK that is not part of the toolchain."""
    unity: bool
    """Whether it was compiled in batches."""
    plain: bool = False
    """Whether the tuned compile failed, so that CMake's own rules compiled each file."""
    files: dict[str, FileRecord] = {}
    """Every regular file below the top folder, except the record itself."""
    links: dict[str, str] = {}
    """Every symbolic link, with its target."""

    @property
    def binaries(self) -> tuple[str, ...]:
        return (self.library, *self.libraries)

    @property
    def binaries_and_bindings(self) -> tuple[str, ...]:
        return (*self.binaries, *self.bindings.values())

    def provider_named(self, name: str) -> str:
        """A provider's canonical name, as this build has it."""
        names = providers_on(self.platform, name, self.own_rows)
        return next((each for each in names if each in self.eps), names[0])

    @property
    def target(self) -> Target:
        """The build as a Target, for evaluating the conditions in a recipe."""
        source_set: Literal["git", "debian"] = "debian" if self.source_set == "debian" else "git"
        return Target(self.version, source_set, self.platform, self.arch, self.eps, self.features)

    @property
    def unpacked_size(self) -> int:
        return sum(file.size for file in self.files.values())

    @property
    def is_static(self) -> bool:
        return "static" in self.features

    @property
    def is_plugin(self) -> bool:
        return PLUGIN in self.features

    @property
    def has_cmake_package(self) -> bool:
        return any(name.startswith("lib/cmake/") for name in self.files)

    @property
    def is_msvc(self) -> bool:
        return self.platform == "windows" and "mingw" not in self.features

    @property
    def stem(self) -> str:
        """The archive's name without its suffix, which is also its top folder."""
        return f"onnxruntime-{self.version}-{self.variant}-{self.id[:12]}"
