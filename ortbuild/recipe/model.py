"""The parts of the recipe format. With `file.py` they are its only definition, and give the JSON Schema."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ortbuild.recipe.budget import parse_budget
from ortbuild.recipe.cpu_level import parse_levels
from ortbuild.recipe.cuda import parse_arch
from ortbuild.recipe.devices import DEVICE
from ortbuild.recipe.rows import read_tables
from ortbuild.util.errors import InputError

SourceSet = Literal["git", "debian"]
PatchKind = Literal["optimization", "fix", "feature"]
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
CUSTOM_FILES_LIMIT = 1000
WHEEL_NAME = r"\w+-[0-9][\w.+!]*(-[\w.]+){3,4}\.whl"
FLAG_VARIABLE = r"CMAKE_(C|CXX|ASM|(SHARED|MODULE|EXE)_LINKER)_FLAGS"


@dataclass(frozen=True)
class Context:
    """What validation needs beyond the file. Without one, names and paths stay as they are written."""

    folder: Path
    canonical: Callable[[str, str], str]


class InvalidValue(ValueError):
    """A bad value, with the way to fix it."""

    def __init__(self, message: str, next: str) -> None:
        super().__init__(message)
        self.next = next


def _matching(pattern: str, what: str, example: str, *, may_be_secret: bool = False) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise InvalidValue(
                f"{'This' if may_be_secret else repr(text)} is not {what}.", f"Write it like {example}."
            )
        return text

    return AfterValidator(check)


def _canonical_name(kind: str) -> AfterValidator:
    def check(name: str, info: ValidationInfo) -> str:
        try:
            return str(info.context.canonical(kind, name)) if info.context else name
        except InputError as error:
            raise InvalidValue(str(error), error.problems[0].next) from error

    return AfterValidator(check)


def beside_recipe(what: str, exists: Callable[[Path], bool]) -> AfterValidator:
    def check(text: str, info: ValidationInfo) -> str:
        if not info.context:
            return text
        path: Path = info.context.folder / text.replace("\\", "/")
        if not exists(path):
            raise InvalidValue(f"There is no {what} {path}.", "Give its path from the recipe's own folder.")
        return str(path.resolve())

    return AfterValidator(check)


def _repository(text: str, info: ValidationInfo) -> str:
    if not text or text.startswith("-") or "::" in text.partition("/")[0] or not text.isprintable():
        raise InvalidValue("This is not a repository.", "Give a URL, or a path from the recipe's folder.")
    is_remote = ":" in text.partition("/")[0]
    return text if is_remote or not info.context else str((info.context.folder / text).resolve())


def _tool_path(text: str, info: ValidationInfo) -> str:
    """It need not exist yet, and its variables are expanded only on the machine that builds."""
    if not text or not text.isprintable():
        raise InvalidValue(f"{text!r} is not a path.", 'Write it like "$TOOLS/clang/bin/clang".')
    path = text.replace("\\", "/")
    stands_alone = "/" not in path or re.match(r"[$~%/]|[A-Za-z]:", path)
    return path if stands_alone or not info.context else (info.context.folder / path).as_posix()


def _folder_path(text: str, info: ValidationInfo) -> str:
    return _tool_path(text if re.search(r"[$~%/\\]|^$", text) else f"./{text}", info)


def _future_path(text: str, info: ValidationInfo) -> str:
    """It need not exist until its variant is built."""
    if not text or not text.isprintable():
        raise InvalidValue(f"{text!r} is not a path.", 'Write it like "models/encoder.onnx".')
    return str(info.context.folder / text.replace("\\", "/")) if info.context else text


def _package_file(text: str, info: ValidationInfo) -> str:
    is_remote = "://" in text or (re.fullmatch(WHEEL_NAME, text) is not None)
    return text if is_remote else _future_path(text, info)


def _host(text: str, info: ValidationInfo) -> str:
    return _future_path(text, info) if text.lower().endswith(".toml") else text


def _worker(text: str) -> str:
    rows = read_tables()
    kinds = {"", *(f"-{row['worker']}" for row in rows["eps"].values() if "worker" in row)}
    platforms = {name: row["arches"] for name, row in rows["platforms"].items() if "runners" in row}
    if text not in {
        f"{name}{kind}-{arch}" for name in platforms for kind in kinds for arch in platforms[name]
    }:
        raise InvalidValue(f"{text!r} is not a kind of worker.", "Write it like linux-gpu-x86_64.")
    return text


def _version_range(text: str) -> str:
    try:
        SpecifierSet(text)
    except InvalidSpecifier as error:
        raise InvalidValue(f"{text!r} is not a version range.", 'Write it like ">=1.21,<1.23".') from error
    return text


def _budget(text: str) -> str:
    try:
        return parse_budget(text).text
    except InputError as error:
        raise InvalidValue(str(error), error.problems[0].next) from error


def _cuda_arch(value: object) -> str:
    try:
        return parse_arch(str(value))
    except InputError as error:
        raise InvalidValue(str(error), error.problems[0].next) from error


def _cpu_level(text: str) -> str:
    try:
        return parse_levels(text)
    except InputError as error:
        raise InvalidValue(str(error), error.problems[0].next) from error


def _cmake_value(value: object) -> str:
    if isinstance(value, bool):
        return "ON" if value else "OFF"
    if not isinstance(value, int | str) or not str(value).isprintable():
        raise InvalidValue("This is not a CMake value.", "Give true, false, an integer or quoted text.")
    return str(value)


def _cmake_name(name: str) -> str:
    if re.fullmatch(FLAG_VARIABLE, name):
        raise InvalidValue("ortbuild sets this variable itself.", "Put your flags under [flags].")
    if name.startswith("FETCHCONTENT_SOURCE_DIR_"):
        raise InvalidValue("ortbuild sets this variable itself.", "Pin the source under [dependencies].")
    return name


def _config(value: object) -> str:
    configs = {name.lower(): name for name in ("MinSizeRel", "Release", "RelWithDebInfo", "Debug")}
    if str(value).strip().lower() not in configs:
        raise InvalidValue(
            f"{value!r} is not a configuration.", f"Choose from {', '.join(configs.values())}."
        )
    return configs[str(value).strip().lower()]


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise InvalidValue(
            f"This is not a regular expression: {error}.", "Write it as for Python."
        ) from error
    return text


def _inside(path: str) -> str:
    if not path or path.startswith("/") or ".." in path.split("/") or re.search(r"[\\:\0]", path):
        raise InvalidValue(f"{path!r} is not a path inside the source.", 'Write it like "docs/images".')
    return path.rstrip("/")


_lower = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)

Name = Annotated[str, _lower, _matching(r"[a-z0-9][a-z0-9._+-]*", "a name", '"linux-gpu"')]
Worker = Annotated[str, _lower, AfterValidator(_worker)]
PlatformName = Annotated[str, _canonical_name("platform")]
ArchName = Annotated[str, _canonical_name("arch")]
EpName = Annotated[str, _canonical_name("ep")]
FeatureName = Annotated[str, _canonical_name("feature")]
SdkName = Annotated[str, _canonical_name("sdk")]
AuditCheck = Annotated[str, _canonical_name("check")]
SourceSetName = Annotated[SourceSet, _lower]
Version = Annotated[str, _matching(r"[0-9]{1,6}(\.[0-9]{1,6}){2}", "a version", '"1.21.0"')]
Commit = Annotated[str, _lower, _matching(r"[0-9a-f]{40}", "a full commit hash", "`git rev-parse` prints it")]
Digest = Annotated[
    str, _lower, _matching(r"sha256:[0-9a-f]{64}|sha1:[0-9a-f]{40}", "a digest", '"sha256:HEX" or "sha1:HEX"')
]
Regex = Annotated[str, AfterValidator(_regex)]
VersionRange = Annotated[str, AfterValidator(_version_range)]
RuntimeRange = Annotated[
    str, _matching(r">=\d{1,6}(\.\d{1,6}){1,2}(,<\d{1,6}(\.\d{1,6}){0,2})?", "a range", '">=1.24.4,<2"')
]
Device = Annotated[str, _lower, _matching(DEVICE, "a kind of device", '"gpu" or "npu:intel"')]
Url = Annotated[
    str, _matching(r"(?i)(https?|file)://[^\0-\x1f]+", "a URL", '"https://host/file.zip"', may_be_secret=True)
]
Repository = Annotated[str, AfterValidator(_repository)]
InnerPath = Annotated[str, AfterValidator(_inside)]
Flag = Annotated[
    str, _matching(r"[^\0-\x1f]+", "a flag", '"-DNAME=1", one flag to an item', may_be_secret=True)
]
Line = Annotated[
    str, _matching(r"[^\0-\x1f]+", "a line of text", '"text", with no line break or tab', may_be_secret=True)
]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable", '"KEY_PASSWORD"', may_be_secret=True)]
CMakeName = Annotated[
    str,
    _matching(r"[A-Za-z_][A-Za-z0-9_.+-]*", "a CMake variable", "CMAKE_BUILD_TYPE, with no -D"),
    AfterValidator(_cmake_name),
]
CMakeValue = Annotated[str, BeforeValidator(_cmake_value, json_schema_input_type=bool | int | str)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class When(Table):
    """A condition. Every key that is given must hold, and a list holds if any of its names does."""

    versions: VersionRange = Field(default="", description='ONNX Runtime versions, such as ">=1.21,<1.23".')
    source_set: SourceSetName | None = Field(default=None, description="Holds if the build uses it.")
    platforms: list[PlatformName] = []
    arches: list[ArchName] = []
    eps: list[EpName] = []
    no_eps: list[EpName] = Field(default=[], description="Holds if the build has none of these.")
    features: list[FeatureName] = []
    no_features: list[FeatureName] = Field(default=[], description="Holds if the build has none of these.")


class FlagLists(Table):
    """Flags for the compiler driver, one to an item."""

    compile: list[Flag] = Field(default=[], description="For C and C++.")
    cxx: list[Flag] = Field(default=[], description="For C++ only.")
    link: list[Flag] = Field(default=[], description="For the link.")


class Settings(Table):
    cmake: dict[CMakeName, CMakeValue] = Field(
        default={},
        description="CMake cache variables. They win over ortbuild's, but providers and features are "
        "chosen by name, and compiler flags go under `flags`.",
    )
    flags: FlagLists = Field(default_factory=FlagLists)


class Case(Settings):
    """CMake options and flags for only some builds."""

    when: When


class Git(Table):
    """The repository of ONNX Runtime, or of a fork."""

    url: Repository | None = Field(
        default=None,
        description="A URL or a path. A new one drops the inherited mirrors, and makes `git` the default "
        "source set.",
    )
    mirrors: list[Repository] = Field(default=[], description="Tried in order when `url` fails.")
    commit: Commit | None = Field(
        default=None,
        description="A full hash. A recipe at another commit gets neither its parent's `lock` nor "
        "Debian's copy.",
    )


class Pin(Table):
    url: str
    digest: Digest


class Lock(Table):
    """A copy of `cmake/deps.txt`, which `ortbuild recipe update` writes."""

    commit: Commit = Field(description="The lock is used only while this equals `git.commit`.")
    files: dict[str, Pin]


class DebianPin(Table):
    package: Name
    version: Annotated[str, _matching(r"[0-9][A-Za-z0-9.+:~-]*", "a Debian version", '"3.4.0-5"')]
    suite: Name
    file: InnerPath = Field(description="The path below a mirror's root.")
    digest: Digest
    size: int = Field(gt=0)
    take: dict[InnerPath, InnerPath] = Field(
        default={}, description="The only paths to unpack, and where to."
    )
    licences: list[InnerPath] = []
    upstream_patches: list[InnerPath] | None = Field(default=None, description="As under `dependencies`.")


class WheelPin(Table):
    file: Annotated[str, _matching(WHEEL_NAME, "a wheel's name", '"a-1.0-py3-none-any.whl"')]
    digest: Digest
    size: int = Field(gt=0)
    take: dict[InnerPath, InnerPath] = Field(default={}, description="As for a Debian file.")


class Debian(Table):
    """The `debian` source set."""

    commit: Commit = Field(description="The set is offered only while this equals `git.commit`.")
    files: dict[Name, DebianPin]
    wheels: dict[Name, WheelPin] = Field(default={}, description="Those that come from their makers' wheels.")
    empty: list[Name] = Field(default=[], description="Dependencies for which an empty folder will do.")


class Override(Table):
    """A change to where one dependency comes from, by its FetchContent name in lower case."""

    url: Url | None = Field(
        default=None,
        description="Another file, in either source set. It needs `digest`, and drops the other inherited "
        "keys.",
    )
    digest: Digest | None = Field(
        default=None,
        description="`sha256:HEX` or `sha1:HEX`. Alone, it is for an archive that its server has "
        "regenerated.",
    )
    version: Name | None = Field(default=None, description="Its version, if the URL does not show it.")
    mirrors: list[Url] = Field(
        default=[], description="More addresses of the same bytes, tried after the first."
    )
    upstream_patches: list[InnerPath] | None = Field(
        default=None,
        description="Patches in the runtime's tree, in place of those that its CMake files name.",
    )
    licences: list[InnerPath] = Field(
        default=[], description="Its licence files, if their names are unusual."
    )
    extra: bool = Field(
        default=False, description="A dependency that ortbuild has no row for, by its FetchContent name."
    )

    @model_validator(mode="after")
    def _pinned(self) -> Self:
        if self.url and not self.digest:
            raise InvalidValue("A `url` needs a `digest`.", "Add one, or use `mirrors` for the same bytes.")
        return self


class PatchEntry(Table):
    file: Annotated[str, beside_recipe("file", Path.is_file)] = Field(
        description="A unified diff, by its path from the recipe's folder."
    )
    source: Name = Field(default="onnxruntime", description="The source that it changes.")
    kind: PatchKind = Field(
        default="fix", description="A build goes on without an optimization that does not apply or compile."
    )
    after: list[str] = Field(default=[], description="File names of the patches that it builds on.")
    when: When = Field(default_factory=When)
    sdks: dict[SdkName, VersionRange] = Field(
        default={}, description='Apply it only with these versions of SDKs, such as cuda-toolkit = ">=13".'
    )
    source_version: str = Field(
        default="", description="Apply it only if its source's version, as `plan` shows it, starts with this."
    )


class CustomOpsEntry(Table):
    """Operators of your own, compiled into the runtime. Such a build has the feature `custom-ops`."""

    sources: list[Annotated[str, beside_recipe("file", Path.is_file)]] = Field(
        max_length=CUSTOM_FILES_LIMIT,
        description="C and C++ files and their headers. Each is compiled alone with -O3, and can include "
        "onnxruntime_c_api.h.",
    )
    function: Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "a C function", '"RegisterMyOps"')] = Field(
        description="A C function in them with the signature of ONNX Runtime's RegisterCustomOps. It is "
        "called once, and only the domains that it adds count."
    )
    flags: list[Flag] = Field(default=[], description="Compiler flags for these files alone.")
    when: When = Field(default_factory=When)

    @field_validator("sources")
    @classmethod
    def _compilable(cls, sources: list[str]) -> list[str]:
        if not any(source.lower().endswith(C_SUFFIXES) for source in sources):
            raise InvalidValue(
                "None of these is a C or C++ file.", f"Name one that ends in {', '.join(C_SUFFIXES)}."
            )
        return sources


class ToolchainEntry(Table):
    """Your own compiler and SDKs. Paths are from the recipe's folder, and may hold `$VARIABLE`."""

    when: When = Field(default_factory=When)
    compiler: Annotated[str, AfterValidator(_tool_path)] | None = Field(
        default=None, description="As for --toolchain."
    )
    sdks: dict[SdkName, Annotated[str, AfterValidator(_folder_path)]] = Field(
        default={}, description="Folders by name, as for --sdk. A Linux sysroot is `sysroot`."
    )
    glibc: Annotated[str, _matching(r"2\.[0-9]{1,3}", "a glibc version", '"2.17"')] | None = Field(
        default=None,
        description="The oldest glibc to promise. The audit fails a build that needs more. For 2.17, the "
        "pinned toolchain has a sysroot.",
    )


class SigningEntry(Table):
    """A command that signs one library in place, for Apple's platforms or Windows."""

    when: When = Field(default_factory=When)
    command: list[Line] = Field(
        description="The program and its arguments. `{file}` is the library, `{recipe}` the recipe's folder, "
        "and `$VARIABLE` one of `environment`."
    )
    environment: list[Variable] = Field(
        default=[],
        description="Variables that the command gets, besides PATH, HOME and the proxy. Their values "
        "reach no log.",
    )
    files: list[Variable] = Field(
        default=[], description="Variables that hold a file in base64. The command gets the path of a copy."
    )

    @field_validator("command")
    @classmethod
    def _placed(cls, command: list[str], info: ValidationInfo) -> list[str]:
        if not any("{file}" in word for word in command[1:]):
            raise InvalidValue("The command does not say what to sign.", 'Add "{file}" to its arguments.')
        folder = str(info.context.folder) if info.context else "{recipe}"
        return [word.replace("{recipe}", folder) for word in command]


class AuditEntry(Table):
    """Exceptions to the audit. They are written into the build record."""

    allow_libraries: list[Line] = Field(
        default=[], description="More libraries that a build may link against. `*` matches any text."
    )
    skip: list[AuditCheck] = Field(default=[], description="Checks to report as unverified, not failed.")


class BudgetEntry(Table):
    """Sizes that a build must keep to."""

    when: When = Field(default_factory=When)
    limits: list[Annotated[str, AfterValidator(_budget)]] = Field(
        description='As for --budget: "12MB", "+2%", "brotli=600kB" or "xnnpack=1MB".'
    )


class PackagePin(Table):
    """A wheel, NuGet package, npm package or release archive that somebody else built."""

    file: Annotated[str, AfterValidator(_package_file)] = Field(
        description="A URL, a wheel's name for pip to find, or a path, such as ./NAME.whl."
    )
    digest: Digest
    version: Version | None = Field(default=None, description="Its version, if its name does not show it.")


class PackageEntry(PackagePin):
    licences: list[Annotated[str, beside_recipe("file", Path.is_file)]] = Field(
        default=[], description="As for `import --licence`, by their paths from the recipe's folder."
    )
    runtimes: RuntimeRange | None = Field(default=None, description="As for `import --runtimes`.")


class Variant(Table):
    """A named selection. Each key stands for the flag of its name."""

    description: str = Field(default="", description="A line for `ortbuild list`.")
    platform: PlatformName | None = None
    arch: ArchName | None = None
    eps: list[EpName] = []
    features: list[FeatureName] = []
    no_features: list[FeatureName] = []
    source: SourceSetName | None = None
    models: list[Annotated[str, AfterValidator(_future_path)]] = Field(
        default=[], description="As for --model, by their paths from the recipe's folder."
    )
    ops_configs: list[Annotated[str, AfterValidator(_future_path)]] = Field(
        default=[], description="Likewise for --ops-config."
    )
    model_set: Name | None = Field(default=None, description="As for --model-set.")
    optimize_for: list[Annotated[str, AfterValidator(_future_path)]] = Field(
        default=[], description="As for --optimize-for, by their paths from the recipe's folder."
    )
    profile: Annotated[str, AfterValidator(_future_path)] | None = Field(
        default=None, description="Likewise for --profile."
    )
    cuda_arches: list[Annotated[str, BeforeValidator(_cuda_arch, json_schema_input_type=int | str)]] = Field(
        default=[], description="As for --cuda-arch."
    )
    cpu_level: Annotated[str, AfterValidator(_cpu_level)] | None = Field(
        default=None, description="As for --cpu-level."
    )
    package: PackageEntry | None = Field(
        default=None,
        description="What to import, in place of a build. Then only `platform`, `arch`, `eps`, "
        "`cpu_level`, `verify_with` and the feature `plugin` apply.",
    )
    verify_with: PackagePin | None = Field(
        default=None, description="For a plugin, the package of a runtime that its checks load it in."
    )
    cmake: dict[CMakeName, CMakeValue] = Field(default={}, description="As for -D.")
    config: Annotated[str, BeforeValidator(_config)] | None = Field(
        default=None, description="As for --config."
    )


class Ci(Table):
    """What CI builds, and where it goes."""

    variants: list[Line] = Field(
        default=["*"], description="Names of variants, or patterns with `*`. It replaces the parent's."
    )
    host: Annotated[str, AfterValidator(_host)] | None = Field(
        default=None, description="As for `manifest add`. Default: the recipe's name."
    )
    versions: Line = Field(default="*", description="As for `manifest add`.")
    api: int | None = Field(default=None, gt=0, description="As for `manifest add`.")
    xz: bool = Field(default=False, description="As for `build --xz`.")
    publish: Line | None = Field(
        default=None,
        description="As for `publish --to`. Default: GitHub Releases, or on Taskcluster the task's files.",
    )
    expires: Line | None = Field(
        default=None, description="As for `publish`. Default: 90d on GitHub, and none on Taskcluster."
    )
    allow: list[Line] = Field(
        default=[],
        description="Checks that may be unverified. None may have failed. It replaces the parent's.",
    )
    released: Line | None = Field(
        default=None,
        description="The URL of the published manifest, to compare sizes with. It gets no token but "
        "GitHub's. Default: that of a store on GitHub.",
    )
    cache: Line | None = Field(default=None, description="The shared cache, as every job can read it.")
    write_cache: Line | None = Field(default=None, description="The shared cache, as trusted jobs write it.")
    runners: dict[Worker, list[Line]] = Field(
        default={},
        description="GitHub's labels, by kind of worker: PLATFORM-ARCH, PLATFORM-gpu-ARCH or "
        "PLATFORM-gpu-amd-ARCH. With `[]`, nothing is verified on that kind.",
    )
    toolchains: dict[Worker, Line] = Field(
        default={},
        description="By kind of worker, a name for the compilers and SDKs that are installed there.",
    )
