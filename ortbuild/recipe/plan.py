"""The Plan: everything that a build will do, as pure data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ortbuild.recipe.budget import Budget
from ortbuild.recipe.kernels import Reduction
from ortbuild.recipe.profile import Profile

if TYPE_CHECKING:
    from ortbuild.recipe.model import Override, PatchKind
    from ortbuild.recipe.rows import OwnRows

RUNTIME = "onnxruntime"
"""The name of the source that holds ONNX Runtime itself."""
PROTOC = "protoc"
"""Likewise for the prebuilt protobuf compiler, which only runs during a build."""
PLUGIN = "plugin"
"""The feature of an archive that holds one provider, and no runtime."""
MODEL_SET = r"^[a-z0-9][a-z0-9._+-]{0,39}$"
CUDA_TOOLKIT = "cuda-toolkit"
AUDIT_CHECKS = (
    "architecture",
    "exports",
    "executable-stack",
    "hardening",
    "glibc",
    "libstdc++",
    "minimum-os",
    "processor",
    "page-alignment",
    "needed-libraries",
    "run-paths",
    "soname",
    "c-runtime",
    "build-paths",
    "signature",
)


@dataclass(frozen=True)
class Selection:
    """What the user asked for, as typed."""

    recipe: str | None = None
    platform: str | None = None
    arch: str | None = None
    eps: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    no_features: tuple[str, ...] = ()
    variant: str | None = None
    source: str | None = None
    source_dir: Path | None = None
    models: tuple[Path, ...] = ()
    ops_configs: tuple[Path, ...] = ()
    model_set: str | None = None
    optimize_for: tuple[Path, ...] = ()
    profile: Path | None = None
    cuda_arches: tuple[str, ...] = ()
    cpu_level: str | None = None
    defines: tuple[str, ...] = ()
    """CMake options, as `NAME=VALUE`."""
    config: str | None = None
    no_fallback: bool = False


@dataclass(frozen=True)
class GitCommit:
    urls: tuple[str, ...]
    """The repository, then its mirrors."""
    commit: str
    """Empty for a release whose tag has not been looked up yet."""


@dataclass(frozen=True)
class WebFile:
    urls: tuple[str, ...]
    digest: str
    """`sha256:HEX`, or `sha1:HEX` as in upstream's `deps.txt`."""


@dataclass(frozen=True)
class DebianFile:
    """A source package's upstream tarball, or a binary package if `file` ends in `.deb`."""

    package: str
    version: str
    suite: str
    file: str
    """The path below a mirror's root: `pool/main/...`."""
    digest: str
    size: int


@dataclass(frozen=True)
class WheelFile:
    """A wheel, from whichever index pip is set to use."""

    file: str
    digest: str
    size: int

    @property
    def parts(self) -> tuple[str, str, str, str, str]:
        """Project, version, and the tags for Python, ABI and platform."""
        project, version, *_, python, abi, platform = self.file.removesuffix(".whl").split("-")
        return project.replace("_", "-"), version, python, abi, platform


@dataclass(frozen=True)
class LocalFolder:
    path: Path


Origin = GitCommit | WebFile | DebianFile | WheelFile | LocalFolder


@dataclass(frozen=True)
class Source:
    name: str
    """`RUNTIME`, `PROTOC`, or upstream's FetchContent name in lower case."""
    version: str
    origin: Origin | None
    """None gives an empty folder, for a dependency that upstream declares but never uses."""
    take: Mapping[str, str] = field(default_factory=dict)
    """If given, only these paths of the download are unpacked, each to the path that it maps to."""
    skip: tuple[str, ...] = ()
    """Paths that no build reads, left packed to save time."""
    upstream_patches: tuple[str, ...] | None = None
    """Paths in the runtime's tree, if they are to replace the patches that its CMake files name."""
    licences: tuple[str, ...] = ()
    """Licence files in the unpacked folder. If none is named, the usual names are looked for."""


@dataclass(frozen=True)
class Import:
    """The package that a Plan imports. It is the Plan's only source."""

    file: str
    """Its name."""
    licences: tuple[Path, ...] = ()
    runtimes: str | None = None
    """For a plugin, in place of its row's."""


@dataclass(frozen=True)
class Patch:
    name: str
    source: str
    """The name of the source that it changes."""
    path: Path
    sha256: str
    sdks: tuple[tuple[str, str], ...] = ()
    """SDKs with the range of versions that need it. Only the building host can tell."""
    kind: PatchKind = "fix"
    after: tuple[str, ...] = ()
    """The patches that it builds on."""


@dataclass(frozen=True)
class OwnFile:
    name: str
    """Its path below the folder that all files of its set share."""
    path: Path
    sha256: str


@dataclass(frozen=True)
class CustomOps:
    """A set of the user's operators, compiled into the runtime."""

    name: str
    function: str
    """The C function that adds them to session options."""
    files: tuple[OwnFile, ...]
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Need:
    """A tool or SDK that the build host must have."""

    name: str
    why: str
    install: str
    cmake: Mapping[str, str] = field(default_factory=dict)
    """The options that say where it is, with `{root}` for its folder."""
    versions: str = ""
    libraries: tuple[str, ...] = ()
    """Its folders that may hold libraries that the build loads."""


@dataclass(frozen=True)
class OwnToolchain:
    """What the recipe names, before its variables are expanded."""

    compiler: str | None = None
    sdks: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Signing:
    command: tuple[str, ...]
    environment: tuple[str, ...]
    files: tuple[str, ...] = ()


@dataclass(frozen=True)
class AuditPolicy:
    allow_libraries: tuple[str, ...] = ()
    """Beyond the platform's own."""
    skip: tuple[str, ...] = ()


@dataclass(frozen=True)
class Flags:
    """Flags for the compiler driver: in MSVC's style for Windows without MinGW, and otherwise in gcc's."""

    compile: tuple[str, ...] = ()
    cxx: tuple[str, ...] = ()
    link: tuple[str, ...] = ()


@dataclass(frozen=True)
class Plan:
    recipe: str
    version: str
    api_version: int
    snapshot: bool
    """A development commit, which guarantees only API version `api_version - 1`."""
    variant: str
    """The canonical name of the selection, such as `linux-x86_64-cpu-static`."""
    platform: str
    arch: str
    eps: tuple[str, ...]
    """Canonical names in order of preference, ending in `cpu`."""
    providers: tuple[str, ...]
    """The same, as `GetAvailableProviders` names them."""
    features: tuple[str, ...]
    source_set: Literal["git", "debian", "package"]
    sources: tuple[Source, ...]
    """The runtime, then the dependencies that its CMake files are expected to ask for."""
    locked: bool
    """False if the dependencies are not in `sources` yet, and must be read from the runtime's `deps.txt`."""
    patches: tuple[Patch, ...]
    cmake: Mapping[str, str]
    flags: Flags
    needs: tuple[Need, ...]
    release: str | None = None
    """What to look up among the repository's tags, if the commit is not known yet."""
    spare_sources: tuple[Source, ...] = ()
    """The other dependencies that are pinned. A build fetches one only if CMake asks for it."""
    overrides: Mapping[str, Override] = field(default_factory=dict)
    own_rows: OwnRows = field(default_factory=dict)
    recipe_files: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Each one's name and sha256, for the provenance. The build id covers only what they come to."""
    own_cmake: tuple[str, ...] = ()
    """The names in `cmake` that the user set."""
    optional_cmake: tuple[str, ...] = ()
    """Those that CMake may turn off again."""
    fallback: bool = True
    """Whether to go on without an optimization that does not apply or compile."""
    custom_ops: tuple[CustomOps, ...] = ()
    requires: Mapping[str, str] = field(default_factory=dict)
    """The floors that do not follow from the toolchain: `os`, `cpu`, and `glibc` if the recipe names one."""
    libraries: tuple[str, ...] = ()
    """The CMake targets of the libraries that ship beside the main one."""
    user_needs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By provider, what the machine that runs it must have."""
    online: bool = False
    """Whether configuring needs the network."""
    toolchain: OwnToolchain = OwnToolchain()
    signing: Signing | None = None
    audit: AuditPolicy = AuditPolicy()
    budgets: tuple[Budget, ...] = ()
    models: tuple[Path, ...] = ()
    ops_configs: tuple[Path, ...] = ()
    model_set: str | None = None
    reduction: Reduction | None = None
    """What those two come to. Only a build can tell, as it takes a runtime."""
    optimize_for: tuple[Path, ...] = ()
    profile_file: Path | None = None
    profile: Profile | None = None
    """What either of those two comes to."""
    instrumented: bool = False
    """Whether it counts what runs, which is how a profile is made."""
    cuda_arches: tuple[str, ...] = ()
    cpu_level: str | None = None
    """The selection's, if it is above the platform's baseline. `flags` and `requires` have its effect."""
    imports: Import | None = None
    plugin_target: str | None = None
    """The CMake target that is built in place of the runtime."""
    verify_with: Source | None = None
    """For a plugin, the package of the runtime that its checks load it in."""
    slices: tuple[Plan, ...] = ()
    """The builds that a universal one joins. Its sources, patches and needs are theirs together."""

    @property
    def all_models(self) -> tuple[Path, ...]:
        """With any, a full runtime for this host is built first, to run them."""
        return (*self.optimize_for, *self.models)

    @property
    def user_files(self) -> tuple[Path, ...]:
        """The models, configs and profile, which need not exist until it is built."""
        return (*self.models, *self.ops_configs, *self.optimize_for, *filter(None, [self.profile_file]))


def is_on(cmake_value: str) -> bool:
    return cmake_value.upper() in ("ON", "1", "TRUE", "YES", "Y")
