"""What every toolchain tells the compile stage."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter


class Installable(Protocol):
    """Pinned packages that ortbuild installs into its cache."""

    def prefix(self, cache: Cache) -> Path: ...
    def install(self, cache: Cache, reporter: Reporter, log: Path) -> None: ...


class ToolchainTarget(Protocol):
    """What a toolchain is chosen for: a Plan, or the record of a finished build."""

    @property
    def platform(self) -> str: ...
    @property
    def arch(self) -> str: ...
    @property
    def features(self) -> tuple[str, ...]: ...
    @property
    def requires(self) -> Mapping[str, str]: ...


@dataclass(frozen=True)
class Emscripten:
    root: Path
    """The folder of `emcc`."""
    node: Path
    libraries: Path
    """Emscripten's cache, which holds the sysroot."""
    environment: Mapping[str, str]
    """What its programs need in order to find all that."""

    @property
    def cmake_file(self) -> Path:
        return self.root / "cmake/Modules/Platform/Emscripten.cmake"


@dataclass(frozen=True)
class Toolchain:
    name: str
    """`conda` or `system`."""
    family: Literal["clang", "gcc", "msvc"]
    identity: Mapping[str, str]
    """Whatever tells this toolchain from one that could give other bytes. It holds no path."""
    requires: Mapping[str, str]
    """The floors of the systems that can load what it links."""
    cc: Path
    cxx: Path
    programs: Mapping[str, Path]
    """Those of `ar`, `ranlib`, `objcopy`, `strip` and `dsymutil` that its target needs."""
    lld: bool
    """Whether it links with lld, and not with the compiler's default linker."""
    driver_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    """What any link needs."""
    cmake: Mapping[str, str] = field(default_factory=dict)
    """The variables that aim CMake at its target. `{sysroot}` stands for that."""
    environment: Mapping[str, str] = field(default_factory=dict)
    cross: bool = False
    """Whether this host cannot simply run what it links."""
    prefix: Path | None = None
    """The folder that holds the compiler, if it is one that ortbuild installs."""
    installs: tuple[Installable, ...] = ()
    """What ortbuild must install first."""
    sysroot: Path | None = None
    sysroot_name: str = "sysroot"
    """What to call a link to it. CMake tells Apple's SDKs apart by name."""
    sysroot_parts: tuple[str, ...] = ()
    """If it is shared with the host, the only parts of it that a build may see."""
    gcc: Path | None = None
    """Where clang finds GCC's runtime libraries, if neither beside itself nor in the sysroot."""
    ccache: Path | None = None
    protocs: Mapping[str, Path] = field(default_factory=dict)
    """Host protobuf compilers by release, such as `21.12`."""
    emscripten: Emscripten | None = None
    """For WebAssembly. It configures and links, and `cc` and `cxx` are the clang behind it."""

    @property
    def flags(self) -> tuple[str, ...]:
        return (*self.driver_flags, *([f"--gcc-toolchain={self.gcc}"] if self.gcc else []))

    @property
    def linking(self) -> tuple[str, ...]:
        return (*["-fuse-ld=lld"] * self.lld, *self.link_flags)

    @property
    def c_command(self) -> tuple[str, ...]:
        """A C compiler and linker that works from any folder."""
        sysroot = (f"--sysroot={self.sysroot}",) if self.sysroot else ()
        return (str(self.cc), *self.flags, *sysroot, *(self.linking if self.cross else ()))

    @property
    def cmake_variables(self) -> dict[str, str]:
        return {name: value.replace("{sysroot}", self._sysroot_text) for name, value in self.cmake.items()}

    @property
    def _sysroot_text(self) -> str:
        return self.sysroot.as_posix() if self.sysroot else ""
