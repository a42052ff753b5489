"""Find the SDKs that a Plan needs, by the rows of `recipes/tables/sdks.toml`."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.names import canonical
from ortbuild.recipe.plan import WheelFile
from ortbuild.recipe.rows import NO_ROWS, OwnRows
from ortbuild.recipe.tables import SdkRow, tables
from ortbuild.toolchains import conda
from ortbuild.toolchains.toolchain import Installable
from ortbuild.toolchains.wheels import Wheels
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError, MissingTool
from ortbuild.util.files import hash_file
from ortbuild.util.programs import EXE
from ortbuild.util.units import version_numbers

_MARKER_BYTES = 200_000


@dataclass(frozen=True)
class Sdk:
    name: str
    row: SdkRow
    root: Path
    marker: Path
    version: str
    digest: str
    pins: Installable | None = None
    """What to install, if ortbuild installs this SDK."""

    @property
    def identity(self) -> str:
        return f"{self.version} {self.digest[:16]}".strip()

    @property
    def is_in_range(self) -> bool:
        return not self.version or self.version in SpecifierSet(self.row.versions)

    @property
    def missing_parts(self) -> list[str]:
        parts = [] if self.pins else self.row.parts
        return [part for part in parts if not (self.marker.parent / part).is_file()]

    @property
    def library_folders(self) -> list[Path]:
        folders = (folder for pattern in self.row.libraries for folder in sorted(self.root.glob(pattern)))
        return [folder for folder in folders if folder.is_dir()]

    @property
    def own_files(self) -> list[Path] | None:
        """None where the whole folder is the SDK's."""
        if not self.row.own_files or not (self.root / "include/stdio.h").exists():
            return None
        found = (path for pattern in self.row.own_files for path in sorted(self.root.glob(pattern)))
        return [path.relative_to(self.root) for path in found]


def parse_sdk_arguments(
    arguments: Sequence[str], required: Sequence[str], own: OwnRows = NO_ROWS
) -> dict[str, Path]:
    """Parse `--sdk` values. A folder without a name is assigned to each required SDK that it matches."""
    rows = tables(own).sdks
    folders: dict[str, Path] = {}
    for argument in arguments:
        name, equals, rest = argument.partition("=")
        has_name = equals and re.fullmatch(r"[\w-]+", name) and not Path(argument).exists()
        folder = Path(os.path.expanduser(rest if has_name else argument)).absolute()  # noqa: PTH111
        if not folder.is_dir():
            raise InputError("usage", f"There is no folder {folder}, which --sdk names.", "Check the path.")
        names = (
            [canonical("sdk", name, own)]
            if has_name
            else [sdk for sdk in required if recognize(sdk, rows[sdk], folder)]
        )
        if not names or names[0] not in required:
            unused = f"the SDK {names[0]}" if names else str(folder)
            markers = "; ".join(f"{sdk} has {rows[sdk].markers[0]}" for sdk in required)
            raise InputError(
                "wrong-sdk",
                f"This selection has no use for {unused}.",
                f"Name the top folder of one that it uses: {markers}." if markers else "Leave out --sdk.",
            )
        folders |= dict.fromkeys(names, folder)
    return folders


def expand(text: str) -> str:
    """Expand `~` and environment variables in a recipe's path."""
    expanded = os.path.expanduser(os.path.expandvars(text))  # noqa: PTH111
    if unset := re.search(r"\$\{?(\w+)", expanded):
        raise MissingTool(
            "missing-variable",
            f"The recipe's toolchain names {text}, and {unset[1]} is not set.",
            f"Set {unset[1]}, or pass --toolchain and --sdk in its place.",
        )
    return expanded


def find(
    name: str,
    row: SdkRow,
    folder: Path | None,
    host: BuildHost,
    cache: Cache,
    *,
    pinned: bool,
    offline: bool,
    only_pinned: bool = False,
) -> Sdk:
    """Find an SDK. `pinned` allows the copies that suit only this host, after those that the user set up."""
    found: Sdk | None
    if folder:
        found = recognize(name, row, folder)
        if not found:
            message = f"{folder} is not the SDK {name}: it has no such {' or '.join(row.markers)}."
            raise MissingTool("missing-sdk", message, f"Name its top folder. {row.install}")
    else:
        packaged = _from_wheels(name, row, host, cache, offline and not only_pinned) if pinned else None
        installed = () if only_pinned and packaged else _search(name, row, host, cache, pinned, offline)
        # A toolkit without its libraries is common, as a compiler alone is packaged that way.
        found = next((sdk for sdk in installed if sdk and not (packaged and sdk.missing_parts)), packaged)
    if not found:
        options = [f"pass `--sdk {name}=DIR`", *(f"set {variable}" for variable in row.variables[:1])]
        raise MissingTool(
            "missing-sdk",
            f"This selection needs {name}, which was not found. {row.why}.",
            f"{row.install} To name its folder, {' or '.join(options)}.",
        )
    if not found.is_in_range:
        message = f"{found.root} is {name} {found.version}, and this build needs {row.versions}."
        raise MissingTool("old-sdk", message, f"{row.install} Take a version in that range.")
    if found.missing_parts:
        message = f"The {name} in {found.root} lacks {', '.join(found.missing_parts)}."
        raise MissingTool("missing-sdk", message, row.install)
    return found


def recognize(name: str, row: SdkRow, folder: Path) -> Sdk | None:
    """Of several versions in one folder, the first that suits."""
    found = []
    for marker in (path for pattern in row.markers for path in sorted(folder.glob(pattern))):
        if not marker.is_file():
            continue
        with marker.open("rb") as stream:
            match = re.search(row.version or "", stream.read(_MARKER_BYTES).decode(errors="replace"))
        if match:
            version = ".".join(map(str, version_numbers(".".join(match.groups()))))
            found.append(Sdk(name, row, folder, marker, version, hash_file(marker)))
    return min(found, key=lambda sdk: not sdk.is_in_range, default=None)


def cmake_options(options: Mapping[str, str], sdk: Sdk, root: Path) -> dict[str, str]:
    """`root` is the SDK's folder, or a link to it."""
    values = {
        "{root}": root.as_posix(),
        "{beside}": (root / sdk.marker.parent.relative_to(sdk.root)).as_posix(),
        "{exe}": EXE,
        "{version}": sdk.version,
    }
    return {
        name: re.sub(r"\{\w+\}", lambda word: values.get(word[0], word[0]), value)
        for name, value in options.items()
    }


def _search(
    name: str, row: SdkRow, host: BuildHost, cache: Cache, pinned: bool, offline: bool
) -> Iterator[Sdk | None]:
    for folder in _configured_folders(row, host):
        yield recognize(name, row, Path(folder).absolute())
    if pinned:
        own = chain(_pinned(name, row, host, cache, offline), _from_pythons(name, row))
        yield from (sdk for sdk in own if sdk and (sdk.is_in_range or row.package))
    for pattern in row.folders:
        # The newest of several versions comes first.
        matches = glob.glob(os.path.expandvars(pattern))  # noqa: PTH207
        for folder in sorted(matches, key=lambda path: [*map(int, re.findall(r"\d+", path))], reverse=True):
            yield recognize(name, row, Path(folder).absolute())


def _pinned(name: str, row: SdkRow, host: BuildHost, cache: Cache, offline: bool) -> Iterator[Sdk]:
    for pins in conda.pins_for(host).values() if row.pinned else ():
        if name in pins.packages and (not offline or conda.is_installed(pins, cache)):
            root = pins.prefix(cache)
            yield Sdk(name, row, root, root / row.markers[0], pins.packages[name].version, pins.digest, pins)


def _from_pythons(name: str, row: SdkRow) -> Iterator[Sdk | None]:
    if row.package and (spec := find_spec(row.package)) and spec.origin:
        yield recognize(name, row, Path(spec.origin).parent)
    if row.interpreters:
        yield recognize(name, row, Path(sys.base_prefix))
    for program in row.interpreters:
        for home in _output_lines(program, "-IX", "utf8", "-c", "import sys; print(sys.base_prefix)")[-1:]:
            yield recognize(name, row, Path(home))


def _from_wheels(name: str, row: SdkRow, host: BuildHost, cache: Cache, offline: bool) -> Sdk | None:
    if not (wheels := row.wheels.get(f"{host.platform}-{host.arch}")):
        return None
    files = tuple(WheelFile(pin.file, pin.digest, pin.size) for pin in wheels.files)
    pins = Wheels(name, wheels.folder, files)
    root = pins.prefix(cache)
    if offline and not (root / conda.STAMP).is_file():
        return None
    return Sdk(name, row, root, root / row.markers[0], wheels.version, pins.digest, pins)


def _configured_folders(row: SdkRow, host: BuildHost) -> Iterator[str]:
    yield from filter(None, map(os.environ.get, row.variables))
    if row.xcrun and host.platform == "macos":
        yield from _output_lines("xcrun", "--sdk", row.xcrun, "--show-sdk-path")
    if row.vswhere and host.platform == "windows":
        installer = Path(os.environ.get("PROGRAMFILES(X86)", ""), "Microsoft Visual Studio/Installer")
        query = ("-products", "*", "-sort", "-utf8", "-property", "installationPath")
        yield from _output_lines(shutil.which("vswhere") or str(installer / "vswhere.exe"), *query)
    if program := row.program and shutil.which(row.program):
        yield str(Path(program).parent)
        yield str(Path(program).resolve().parent.parent)


def _output_lines(program: str, *arguments: str) -> list[str]:
    if not shutil.which(program):
        return []
    finished = process.run([program, *arguments], timeout=60)
    return finished.output.strip().splitlines() if finished.ok else []
