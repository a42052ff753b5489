"""What a rule is given: one file, and what is promised of it."""

from __future__ import annotations

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ortbuild.archive.record import Record
from ortbuild.binary.info import BinaryInfo

Verdict = tuple[Literal["passed", "failed", "unverified"], str] | None
"""None if the rule says nothing of such a file."""


@dataclass(frozen=True)
class Promise:
    """From a build record, the command line or both. What is None is reported, and held against nothing."""

    platform: str | None = None
    arch: str | None = None
    simulator: bool | None = None
    glibc: str | None = None
    libstdcxx: str | None = None
    """The newest GLIBCXX symbol version. The empty string promises that it needs no libstdc++."""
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
    """Text that only the builder's own paths would hold."""

    @classmethod
    def of(cls, record: Record) -> Promise:
        features = record.features
        return cls(
            platform=record.platform,
            arch=record.arch,
            simulator=None if record.arch == "universal" else "simulator" in features,
            glibc=record.requires.get("glibc"),
            libstdcxx="",
            os=record.requires.get("os"),
            c_runtime="system"
            if "mingw" in features
            else "static"
            if "static-crt" in features
            else "dynamic",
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
    """Below the top of what is audited."""
    data: bytes = field(repr=False)
    parts: tuple[BinaryInfo, ...]
    """Its slices, or a static library's members."""
    promise: Promise
    beside: Mapping[str, str] | None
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
        told = next((part.platform for part in self.parts if part.platform), None)
        return self.promise.platform or told or ("linux" if self.format == "ELF" else None)

    def every(
        self, kind: Literal["exports", "imports", "unversioned", "versions", "needed", "run_paths"]
    ) -> list[str]:
        return sorted({name for part in self.parts for name in getattr(part, kind)})
