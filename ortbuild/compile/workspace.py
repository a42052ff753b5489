"""The folder in which one build happens. It is CMake's build folder too, so every path in it is relative."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ortbuild.recipe.build_host import BuildHost
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util import process
from ortbuild.util.errors import InputError
from ortbuild.util.files import remove, write_text

SOURCES = "src"
_WORK_VARIABLE = "ORTBUILD_WORK"
# A compiler allocates a great deal and exits soon: grow its heap in large steps of huge pages, and keep it.
_MALLOC = (
    "hugetlb=1",
    "top_pad=0x4000000",
    "trim_threshold=0x10000000",
    "mmap_threshold=0x2000000",
    "tcache_count=1024",
)
# CMake splits lists at `;` and globs at `[`, linker options split at `,`, and the rest upset its quoting.
_UNUSABLE_CHARACTERS = ';,[]$#"\\\n'

# cl takes paths of 259 characters. Below the cache, DirectML's longest has 150.
_LONGEST_WINDOWS_CACHE = 100
SDK_LINKS = "sdks"


@dataclass(frozen=True)
class Workspace:
    root: Path
    toolchain: Toolchain
    log: Path
    host: str
    """The build machine's platform."""
    online: bool = False
    """Whether upstream's own steps download, and so get the proxy and CA settings."""
    is_plain: bool = False
    """Whether CMake's own rules compile each file, and ortbuild tunes nothing."""

    @property
    def is_portable(self) -> bool:
        return is_portable(self.toolchain, self.host)

    @property
    def sources(self) -> Path:
        return self.root / SOURCES

    @property
    def environment(self) -> Mapping[str, str]:
        emscripten = self.toolchain.emscripten
        return {
            **process.clean_environment(network=self.online),
            **(emscripten.environment if emscripten else {}),
            **self.toolchain.environment,
            _WORK_VARIABLE: str(self.root),
            "SOURCE_DATE_EPOCH": "0",
            "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{setting}" for setting in _MALLOC),
        }

    def link(self, name: str, target: Path) -> Path:
        """Link to `target` from the workspace, so that its headers have relative paths as well."""
        if self.host == "windows":
            return target  # Links there need a privilege.
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        remove(path)
        path.symlink_to(target)
        return path


def is_portable(toolchain: Toolchain, host: str) -> bool:
    """Whether all objects can serve another work folder. That takes /proc, and a compiler that heeds $PWD."""
    return host == "linux" and toolchain.family != "msvc"


def check_location(cache_root: Path, host: BuildHost) -> None:
    if host.platform == "windows" and len(str(cache_root)) > _LONGEST_WINDOWS_CACHE:
        raise InputError(
            "unusable-path",
            f"The cache's path {cache_root} has more than {_LONGEST_WINDOWS_CACHE} characters, so those of "
            "the sources in it would be too long for Microsoft's compiler.",
            "Set ORTBUILD_CACHE to a shorter one.",
        )
    if unusable := sorted(set(_UNUSABLE_CHARACTERS) & set(cache_root.as_posix())):
        raise InputError(
            "unusable-path",
            f"CMake cannot build below {cache_root}, which contains {' and '.join(map(repr, unusable))}.",
            "Set ORTBUILD_CACHE to a path without such characters.",
        )


def claim(root: Path, key: str) -> None:
    """Empty a work folder that another build has left behind. The same build resumes in it."""
    owner = root / "ortbuild-key.txt"
    if not owner.is_file() or owner.read_bytes() != key.encode():
        remove(root)
        write_text(owner, key)


def open_workspace(
    root: Path, toolchain: Toolchain, log: Path, host: BuildHost, *, online: bool = False
) -> Workspace:
    """The caller holds the lock on `root`, and has stopped its orphans."""
    root.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(root, toolchain, log, host.platform, online)
    return replace(workspace, toolchain=_link_toolchain(workspace))


def stop_orphans(root: Path) -> None:
    """Compilers outlive an ortbuild that was killed outright, and would write over this run's files."""
    if not root.exists():
        return
    import psutil

    def kill_orphans() -> list[psutil.Process]:
        killed = []
        for other in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if other.environ().get(_WORK_VARIABLE) == str(root):
                    other.kill()
                    killed.append(other)
        return killed

    # Ninja may start another compiler between the listing and its own death.
    while killed := kill_orphans():
        psutil.wait_procs(killed, timeout=0.2)


def _link_toolchain(workspace: Workspace) -> Toolchain:
    toolchain = workspace.toolchain
    folders = {"toolchain": toolchain.prefix, "gcc": toolchain.gcc}
    linked = {folder: workspace.link(name, folder) for name, folder in folders.items() if folder}

    def through_link(path: Path) -> Path:
        inside = (link / path.relative_to(real) for real, link in linked.items() if path.is_relative_to(real))
        return next(inside, path)

    sysroot = toolchain.sysroot and through_link(toolchain.sysroot)
    if sysroot and toolchain.sysroot_parts:
        for part in toolchain.sysroot_parts:
            workspace.link(f"{toolchain.sysroot_name}/{part}", sysroot / part)
        sysroot = workspace.root / toolchain.sysroot_name
    elif sysroot and sysroot == toolchain.sysroot:
        sysroot = workspace.link(toolchain.sysroot_name, sysroot)
    gcc = toolchain.gcc and through_link(toolchain.gcc)
    return replace(
        toolchain, cc=through_link(toolchain.cc), cxx=through_link(toolchain.cxx), sysroot=sysroot, gcc=gcc
    )
