"""The manifest's file format. `manifests/manifest.schema.json` is generated from these classes."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ortbuild.release.versions import Scheme

FORMAT = 1
NAME = r"^[a-z0-9][a-z0-9._-]{0,99}$"
COMMIT = r"^[0-9a-f]{40}$"
DOTTED = r"^[0-9]{1,9}(\.[0-9]{1,9})*$"
OPT_IN_FEATURES = (
    *("extended-minimal", "minimal", "no-exception-catching", "no-exceptions", "reduced"),
    *("relaxed-simd", "simd", "simulator", "threads", "java", "python"),
)
"""A host must request these. Such a build fails where an ordinary one works, or holds a binding too."""
ABI_FEATURES = ("mingw", "static-crt", "wasm-exceptions")
"""Likewise for a static library, which the host must link."""
BINDING_FEATURES = (
    *("custom-ops", "full-exception-catching", "hardening", "simulator", "unversioned-soname"),
    *("java", "python", *ABI_FEATURES),
)
"""A host that requests one of these gets no build without it. Any other it accepts, and can do without."""
_Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_Range = Annotated[str, Field(pattern=r"^(\*|>=[^,]+(,<[^,]+)?|<[^,]+)$")]


class _Extensible(BaseModel):
    # Unknown keys survive a rewrite, so an older ortbuild does not strip what a newer one wrote.
    model_config = ConfigDict(
        frozen=True, strict=True, extra="allow", defer_build=True, use_attribute_docstrings=True
    )


class HostApi(_Extensible):
    """The ONNX Runtime API that some releases of a host were compiled against."""

    versions: _Range
    api_version: int = Field(ge=1)
    commit: str | None = Field(default=None, pattern=COMMIT)
    """The ONNX Runtime commit whose headers they used."""


class HostApp(_Extensible):
    """An application that loads the runtime."""

    scheme: Scheme
    """How its versions are ordered."""
    api: list[HostApi] = []
    """A build must serve every row that covers the host's version."""


class Requires(_Extensible):
    """What the host must meet. A resolver skips an entry that has an unknown key here."""

    platform: str
    arch: str
    linkage: str
    """`shared` or `static`, or `plugin` for an add-on."""
    features: list[str] = []
    """Features that the host must request, such as `minimal` or `simd`."""
    model_set: str | None = None
    """The name of the models that a reduced build is for, which the host must give."""
    glibc: str | None = Field(default=None, pattern=DOTTED)
    """The oldest glibc that loads the build."""
    os: str | None = Field(default=None, pattern=DOTTED)
    """The oldest version of macOS, iOS or Windows, or the lowest Android API level."""
    cpu: dict[str, list[str]] = Field(default_factory=dict)
    """By architecture, the instruction set extensions that it needs beyond the platform's baseline."""
    driver: str | None = Field(default=None, pattern=DOTTED)
    """The oldest NVIDIA driver."""
    cuda_arches: list[Annotated[str, Field(pattern=r"^[0-9]{2,3}(\+ptx)?$")]] = Field(default_factory=list)
    """Each runs on that GPU and later ones of its major version, or with `+ptx` on every later GPU."""
    libraries: list[str] = Field(default_factory=list)
    """File names of the vendor libraries that the build's providers load."""
    runtime: _Range | None = None
    """The versions of ONNX Runtime that can register it. An entry with this is an add-on, and no runtime."""
    devices: list[str] = Field(default_factory=list)
    """Kinds of device, such as `gpu` or `npu:intel`, of which the machine needs one."""
    companions: dict[str, _Range] = Field(default_factory=dict)
    """Other libraries that the host uses, each with the SemVer versions of it that the build works with."""


class File(_Extensible):
    """A file to download."""

    url: str
    """Absolute, or relative to the manifest's own URL."""
    sha256: _Sha256
    size: int = Field(ge=0)

    @property
    def folder(self) -> str:
        """The URL without the file name."""
        return self.url[: self.url.rfind("/") + 1]


class Delta(File):
    """A BSDIFF40 patch or a zstd frame that gives the archive's tar file from the files of `base`."""

    base: _Sha256
    """The id of the build that must be installed."""
    tar_sha256: _Sha256
    tar_size: int = Field(ge=0)


class WebFiles(_Extensible):
    """The two files of a WebAssembly module, for pages, which cannot unpack an archive."""

    glue: File
    wasm: File
    licenses: File | None = None
    """Those of everything in the module, as one text. A loader need not fetch it."""

    @property
    def files(self) -> list[File]:
        return [self.glue, self.wasm, *([self.licenses] if self.licenses else [])]


class Entry(File):
    """One archive, always a `.tar.zst`, offered to a range of one host's versions."""

    host: str = Field(pattern=NAME)
    """A key of `hosts`."""
    versions: _Range
    requires: Requires
    id: _Sha256
    """The build id."""
    unpacked_size: int = Field(ge=0)
    """The sum of the sizes of the files that the build record lists."""
    library: str
    """The main library, as a path below the archive's top folder."""
    version: str
    """ONNX Runtime's version, or an add-on's own."""
    variant: str
    eps: list[str]
    features: list[str]
    api_version: int
    snapshot: bool
    """If true, the build guarantees only `api_version - 1`, except to a host compiled against `commit`."""
    commit: str | None = Field(default=None, pattern=COMMIT)
    added: str | None = Field(default=None, pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z$")
    """The UTC time at which it was added, or was put back in front of later entries."""
    ptx_driver: str | None = Field(default=None, pattern=DOTTED)
    """The oldest NVIDIA driver for a GPU that only a `+ptx` serves, if that is above `requires.driver`."""
    operators: list[str] = Field(default_factory=list)
    """A reduced build's `domain:operator:opset:type`, and `custom:SET`. Resolvers only compare this."""
    supersedes: bool = False
    """Whether it is intended to override earlier entries that also match. Resolvers need not read this."""
    deltas: list[Delta] = Field(default_factory=list)
    web: WebFiles | None = None
    xz: File | None = None
    """The same tar file, compressed with xz. A host that can unpack that may download it instead."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.id, self.host, self.versions

    @property
    def is_add_on(self) -> bool:
        return self.requires.runtime is not None

    @property
    def opt_in_features(self) -> list[str]:
        opt_in = (*OPT_IN_FEATURES, *ABI_FEATURES) if self.requires.linkage == "static" else OPT_IN_FEATURES
        return [feature for feature in opt_in if feature in self.features]

    @property
    def label(self) -> str:
        return f"{self.version} {self.variant} {self.id[:12]}"

    @property
    def archives(self) -> list[File]:
        return [self, self.xz] if self.xz else [self]

    @property
    def files(self) -> list[File]:
        return [*self.archives, *self.deltas, *(self.web.files if self.web else ())]


class Revocation(_Extensible):
    """A build that is never chosen."""

    id: _Sha256
    reason: str | None = None
    """A client that has the build shows it."""


class Signed(_Extensible):
    """The content that the signatures cover."""

    format: Literal[1]
    name: str = Field(pattern=NAME)
    """Distinguishes this manifest from others that the same keys sign."""
    serial: int = Field(ge=1)
    """Increases with every change."""
    expires: str | None = Field(default=None, pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
    """A UTC time, from which the manifest must not be used."""
    hosts: dict[str, HostApp]
    """By name, in lower case."""
    entries: list[Entry]
    """Of two that fit a host equally well, the later wins."""
    revoked: list[Revocation] = []

    @property
    def revoked_ids(self) -> frozenset[str]:
        return frozenset(each.id for each in self.revoked)


class Manifest(_Extensible):
    """Which release of a host application loads which build of ONNX Runtime."""

    signatures: list[dict[str, Any]]
    """Each has `key`, the sha256 of an Ed25519 key's 32 bytes, and `signature`, in base64."""
    signed: Signed


def timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def added_after(entries: Iterable[Entry]) -> str:
    """The time for `Entry.added`: now, or if a clock was ahead, just after the latest of these."""
    earlier = (
        datetime.fromisoformat(entry.added) + timedelta(microseconds=1) for entry in entries if entry.added
    )
    return f"{max([datetime.now(UTC), *earlier]):%Y-%m-%dT%H:%M:%S.%fZ}"


def json_schema() -> dict[str, Any]:
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Manifest.model_json_schema()}
