"""The pinned toolchain: conda-forge's clang and lld, with an old glibc to link against."""

import json
import os
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from ortbuild.recipe.build_host import BuildHost
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util import process
from ortbuild.util.cache import Cache
from ortbuild.util.errors import DownloadError
from ortbuild.util.files import hash_value, remove, write_text
from ortbuild.util.reporter import Reporter

CLIENTS = ("micromamba", "mamba", "conda")
STAMP = "ortbuild-installed"


@dataclass(frozen=True)
class Package:
    version: str
    build: str
    sha256: str


@dataclass(frozen=True)
class Pins:
    """The packages of one prefix."""

    packages: dict[str, Package]
    triple: str = ""
    no_deps: bool = False

    @property
    def digest(self) -> str:
        return hash_value({name: package.sha256 for name, package in self.packages.items()})

    @property
    def entry(self) -> str:
        return f"conda-{self.digest[:12]}"

    def prefix(self, cache: Cache) -> Path:
        return cache.root / "toolchains" / self.entry

    def install(self, cache: Cache, reporter: Reporter, log: Path) -> None:
        install(self, cache, reporter, log)


def pins_for(host: BuildHost) -> dict[str, Pins]:
    """The host's pins by prefix, as in `conda.toml`. Some hosts have none."""
    table = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    return {
        name: Pins(**row | {"packages": {package: Package(*pin) for package, pin in row["packages"].items()}})
        for name, row in table.get(f"{host.platform}-{host.arch}", {}).items()
    }


def find_client() -> str | None:
    # After `conda init` the command is a shell function, and only these variables lead to the program.
    candidates = (*CLIENTS, os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE"))
    return next(filter(None, (shutil.which(name) for name in candidates if name)), None)


def is_installed(pins: Pins, cache: Cache) -> bool:
    return (pins.prefix(cache) / STAMP).is_file()


def describe(pins: Pins, cache: Cache, cross_pins: Pins | None = None) -> Toolchain:
    """The toolchain as it will be once installed. A build that is in the cache needs no more than this.

    `cross_pins` is the sysroot and C++ runtime of another architecture.
    """
    prefix, target = pins.prefix(cache), cross_pins or pins
    tools = prefix / "bin"
    packages = pins.packages | target.packages
    versions = {name.split("_linux")[0]: package.version for name, package in packages.items()}
    programs = ("ar", "ranlib", "objcopy", "strip", "install-name-tool", "windres")
    return Toolchain(
        family="clang",
        identity={
            "name": "conda",
            "compiler": f"clang {versions['clang']}",
            "linker": f"lld {versions['lld']}",
            "libc": f"glibc {versions['sysroot']}",
            "libstdc++": versions["libstdcxx-devel"],
            "digest": Pins(packages).digest,
        },
        requires={"glibc": versions["sysroot"]},
        cc=tools / "clang",
        cxx=tools / "clang++",
        programs={name: tools / f"llvm-{name}" for name in programs} | {"dsymutil": tools / "dsymutil"},
        lld=True,
        # conda's default configuration adds the whole prefix to the search paths and the run path.
        driver_flags=(
            "--no-default-config",
            "-no-canonical-prefixes",
            *([f"--target={cross_pins.triple}"] if cross_pins else []),
        ),
        prefix=prefix,
        installs=(pins, cross_pins) if cross_pins else (pins,),
        sysroot=target.prefix(cache) / target.triple / "sysroot",
        gcc=cross_pins.prefix(cache) if cross_pins else None,
        ccache=tools / "ccache",
        protocs={versions["libprotobuf"].removeprefix("3."): tools / "protoc"},
    )


def install(pins: Pins, cache: Cache, reporter: Reporter, log: Path) -> None:
    """A conda prefix cannot be renamed into place, so a stamp, written last, marks it complete."""
    with cache.locked("toolchains", pins.entry, reporter) as prefix:
        if is_intact(prefix):
            return
        with (
            reporter.step(f"Installing {_label(pins)}"),
            cache.locked("toolchains", f"{pins.entry}-packages", reporter) as packages,
        ):
            remove(prefix)
            _create(pins, prefix, packages, log)
            _check_pins(pins, prefix, packages)
            remove(packages)
            write_stamp(prefix)


def _label(pins: Pins) -> str:
    if "clang" in pins.packages:
        return "clang"
    return f"the libraries for {pins.triple}" if pins.triple else " and ".join(pins.packages)


def _create(pins: Pins, prefix: Path, packages: Path, log: Path) -> None:
    specs = [f"{name}={package.version}={package.build}" for name, package in pins.packages.items()]
    environment = process.clean_environment(network=True, prefixes=("CONDA", "MAMBA"))
    # Files are hard links into the package folder. In the user's own, damage would outlive a reinstall.
    environment["CONDA_PKGS_DIRS"] = str(packages)
    command = ["create", "--yes", "--prefix", str(prefix), "--override-channels", "--channel", "conda-forge"]
    command += ["--no-deps"] if pins.no_deps else []
    finished = process.run([find_client() or CLIENTS[0], *command, *specs], env=environment, log=log)
    if not finished.ok:
        last_lines = "\n".join(finished.output.strip().splitlines()[-8:])
        raise DownloadError(
            "toolchain-download",
            f"The pinned toolchain could not be installed from conda-forge:\n{last_lines}",
            f"Check the network and run the command again, or pass `--toolchain system`. The log is {log}",
        )


def _check_pins(pins: Pins, prefix: Path, packages: Path) -> None:
    """The client checks each download against the channel's index; this checks the index against our pins."""
    for name, package in pins.packages.items():
        record = prefix / "conda-meta" / f"{name}-{package.version}-{package.build}.json"
        actual = json.loads(record.read_bytes()).get("sha256") if record.is_file() else None
        if actual != package.sha256:
            remove(prefix)
            remove(packages)
            raise DownloadError(
                "hash-mismatch",
                f"The conda package {name} has sha256 {actual}, but the pin is {package.sha256}.",
                "Check which conda-forge mirror your client uses, or pass `--toolchain system`.",
            )


def write_stamp(prefix: Path) -> None:
    write_text(prefix / STAMP, _fingerprint(prefix))


def is_intact(prefix: Path) -> bool:
    stamp = prefix / STAMP
    return stamp.is_file() and stamp.read_bytes() == _fingerprint(prefix).encode()


def _fingerprint(prefix: Path) -> str:
    """Hash names, sizes and times, which reveals damage at a fraction of the cost of hashing contents."""
    files = []
    for folder, subfolders, names in os.walk(prefix):
        # Emscripten's scripts leave bytecode as they run.
        subfolders[:] = set(subfolders) - {"__pycache__"}
        for name in names:
            path = Path(folder, name)
            if name != STAMP:
                status = path.lstat()
                files.append((str(path.relative_to(prefix)), status.st_size, int(status.st_mtime)))
    return hash_value(sorted(files))
