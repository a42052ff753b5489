"""The input of an audit rule (one binary, and the requirements on it) and its result."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ortbuild.archive.record import Record
from ortbuild.binary.info import BinaryInfo
from ortbuild.checks.result import Status

RuleResult = tuple[Status, str] | None
"""A status and its detail, or None if the rule does not apply to the file."""


@dataclass(frozen=True)
class Requirements:
    """From a build record, the command line or both. A property that is None here is only reported."""

    platform: str | None = None
    arch: str | None = None
    simulator: bool | None = None
    glibc: str | None = None
    libstdcxx: str | None = None
    """The newest GLIBCXX symbol version. The empty string forbids a dependency on libstdc++."""
    os: str | None = None
    c_runtime: str | None = None
    hardened: bool = False
    signed: bool = False
    is_runtime: bool = False
    """Whether the files are known to be ONNX Runtime's."""
    allow_libraries: tuple[str, ...] = ()
    allow_exports: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    private_paths: tuple[str, ...] = ()
    """Strings that occur only in the paths of the build machine."""

    @classmethod
    def from_record(cls, record: Record) -> Requirements:
        features = record.features
        msvc_runtime = "static" if "static-crt" in features else "dynamic"
        return cls(
            platform=record.platform,
            arch=record.arch,
            simulator=None if record.arch == "universal" else "simulator" in features,
            glibc=record.requires.get("glibc"),
            libstdcxx="",
            os=record.requires.get("os"),
            c_runtime="system" if "mingw" in features else msvc_runtime,
            hardened="hardening" in features,
            signed=bool(record.unsigned_id),
            is_runtime=True,
            allow_libraries=record.audit.allow_libraries,
            skip=record.audit.skip,
            private_paths=tuple(
                name[:16] for name in (record.unsigned_id or record.id, *record.slices.values())
            ),
        )


@dataclass(frozen=True)
class AuditedFile:
    path: str
    """Relative to the audited archive or folder."""
    data: bytes = field(repr=False)
    parts: tuple[BinaryInfo, ...]
    """Its slices, or a static library's members."""
    required: Requirements
    siblings: Mapping[str, str] | None
    """For each name in its folder, the file that it is or links to. None if it is audited alone."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def format(self) -> str:
        return next((part.format for part in self.parts if part.format != "bitcode"), "bitcode")

    @property
    def is_static(self) -> bool:
        return self.parts[0].kind == "object"

    @property
    def platform(self) -> str | None:
        detected = next((part.platform for part in self.parts if part.platform), None)
        return self.required.platform or detected or ("linux" if self.format == "ELF" else None)

    def collect(
        self, kind: Literal["exports", "imports", "unversioned", "versions", "needed", "run_paths"]
    ) -> list[str]:
        """One list of `BinaryInfo`, merged over all parts."""
        return sorted({name for part in self.parts for name in getattr(part, kind)})
