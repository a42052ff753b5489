"""The input of an audit rule (one binary, and the requirements on it) and its result."""

from __future__ import annotations

import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from ortbuild.archive.record import Record
from ortbuild.audit.manylinux import libstdcxx_with
from ortbuild.binary.info import BinaryInfo
from ortbuild.checks.result import Status
from ortbuild.recipe.tables import ep_rows, platform_row
from ortbuild.util.errors import summarize

RuleResult = tuple[Status, str] | None
"""A status and its detail, or None if such a file has nothing that the rule is about.

A rule that applies to a file, but cannot tell from it, returns `unverified`.
"""


def _promise(check: str, default: object = None) -> Any:
    """A field that, once it is set, always gets a row for this check."""
    return field(default=default, metadata={"check": check})


@dataclass(frozen=True)
class Requirements:
    """From a build record, the command line or both. A property that is None here is only reported."""

    platform: str | None = _promise("architecture")
    arch: str | None = _promise("architecture")
    simulator: bool | None = _promise("architecture")
    glibc: str | None = _promise("glibc")
    libstdcxx: str | None = _promise("libstdc++")
    """The newest GLIBCXX symbol version. The empty string forbids a dependency on libstdc++."""
    os: str | None = _promise("minimum-os")
    cpu: str | None = _promise("processor")
    """A description of the oldest processor, or one for each architecture."""
    c_runtime: str | None = _promise("c-runtime")
    hardened: bool = _promise("hardening", False)
    signed: bool = _promise("signature", False)
    is_runtime: bool = False
    """Whether the files are known to be ONNX Runtime's."""
    allow_libraries: tuple[str, ...] = _promise("needed-libraries", ())
    allow_exports: tuple[str, ...] = _promise("exports", ())
    skip: tuple[str, ...] = ()
    unpromised: tuple[str, ...] = ()
    """Checks whose faults are only reported, as they do not stop it from loading."""
    private_paths: tuple[str, ...] = _promise("build-paths", ())
    """Strings that occur only in the paths of the build machine."""

    @property
    def promised(self) -> set[str]:
        """The checks that these promises ask for."""
        made = (each for each in fields(self) if getattr(self, each.name) != each.default)
        return {each.metadata["check"] for each in made if each.metadata}

    @classmethod
    def from_record(cls, record: Record) -> Requirements:
        """A recipe's features and exceptions span platforms, and promise nothing where they do nothing."""
        features, platform = record.features, platform_row(record.platform)
        c_runtime: str | None = "static" if "static-crt" in features else "dynamic"
        if "mingw" in features:
            # MinGW's objects leave the choice to the final link.
            c_runtime = None if record.is_static else "system"
        is_native, rows = record.platform != "wasm", ep_rows(record.own_rows)
        required = cls(
            platform=record.platform,
            arch=record.arch,
            simulator=None if record.arch == "universal" else "simulator" in features,
            glibc=record.requires.get("glibc"),
            libstdcxx="" if platform.glibc else None,
            os=record.requires.get("os"),
            cpu=record.requires.get("cpu"),
            c_runtime=c_runtime if platform.is_windows else None,
            hardened=is_native and "hardening" in features,
            signed=bool(record.unsigned_id),
            is_runtime=True,
            allow_libraries=record.audit.allow_libraries if is_native else (),
            allow_exports=tuple(name for ep in record.eps if ep in rows for name in rows[ep].exports),
            skip=record.audit.skip,
            private_paths=tuple(
                name[:16] for name in (record.unsigned_id or record.id, *record.slices.values())
            ),
        )
        if not record.imported:
            return required
        return replace(
            required,
            libstdcxx=libstdcxx_with(required.glibc) if required.glibc else None,
            c_runtime=None,
            is_runtime=False,
            unpromised=("exports", "hardening", "c-runtime", "build-paths"),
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
    shipped: Mapping[str, tuple[BinaryInfo, ...]] = field(default_factory=dict, repr=False)
    """The parts of each binary that is audited with it, under its path and that of each link to it."""

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def format(self) -> str:
        """For bitcode, that of the objects that it will become."""
        known = (part.format for part in self.parts if part.format != "bitcode")
        return next(known, None) or ("bitcode", *platform_row(self.parts[0].platform).formats)[-1]

    @property
    def is_static(self) -> bool:
        return self.parts[0].kind == "object"

    @property
    def is_import_library(self) -> bool:
        return all(part.is_import for part in self.parts)

    @property
    def unread(self) -> list[BinaryInfo]:
        return [part for part in self.parts if part.opaque]

    @property
    def description(self) -> str:
        kind: str = "static library" if self.is_static else self.parts[0].kind
        kind = "import library" if self.is_import_library else kind
        return f"{self.format} {kind}" + (f" for {self.platform}" if self.format == "ELF" else "")

    def slices(self) -> list[AuditedFile]:
        """Each slice as a file of its own, since a loader or linker sees only one."""
        indexes = sorted({part.slice for part in self.parts})
        return [replace(self, parts=tuple(p for p in self.parts if p.slice == index)) for index in indexes]

    @property
    def platform(self) -> str | None:
        detected = next((part.platform for part in self.parts if part.platform), None)
        return self.required.platform or detected or ("linux" if self.format == "ELF" else None)

    def collect(
        self, kind: Literal["exports", "imports", "unversioned", "versions", "needed", "run_paths"]
    ) -> list[str]:
        """One list of `BinaryInfo`, merged over all parts."""
        return sorted({name for part in self.parts for name in getattr(part, kind)})

    def undefined(self) -> list[str]:
        """What a static library needs from the final link."""
        imports = self.collect("unversioned" if self.format == "ELF" else "imports")
        return sorted(set(imports) - set(self.collect("exports")))


def member_names(parts: Iterable[BinaryInfo]) -> str:
    return summarize((part.member or "it" for part in parts), 3)
