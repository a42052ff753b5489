"""A clang or gcc that is on the host already."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from ortbuild.recipe.processor import family_of
from ortbuild.recipe.tables import arch_row
from ortbuild.toolchains.protoc import protocs_on_path
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util import process
from ortbuild.util.errors import MissingTool
from ortbuild.util.files import hash_file, hash_value

_ADVICE = (
    "Install a compiler: `apt-get install clang lld ccache` or `dnf install clang lld libstdc++-static "
    "ccache`. On Linux x86_64 with glibc, `--toolchain conda` fetches a pinned one."
)
_OLDEST = {"clang": 11, "gcc": 9}
_CXX_NAMES = {"clang": "clang++", "gcc": "g++", "cc": "c++"}
_PROBE = Path(__file__).with_name("probe.cc")


def probe_linux(compiler: str | None, arch: str, sysroot: Path | None, *, cross: bool) -> Toolchain:
    """`compiler` is the name or path of a C compiler. Without one, clang is preferred."""
    triple = f"{arch}-linux-gnu{arch_row(arch).abi}"
    cross_compilers = ("clang", f"{triple}-gcc") if sysroot else (f"{triple}-gcc", "clang")
    cc, cxx = _find_compilers(compiler, cross_compilers if cross else ("clang", "gcc", "cc"))
    family = _family(cxx)
    target = (f"--target={triple}",) if cross and family == "clang" else ()
    flags = (*target, *([f"--sysroot={sysroot}"] if sysroot else []))
    advice = f"Pass `--sdk` with a sysroot that has libstdc++, or install g++-{triple.replace('_', '-')}."
    macros = _macros(cxx, flags, advice if flags else _ADVICE)
    if arch_row(arch).names.get("macro", f"__{arch}__") not in macros:
        raise MissingTool("wrong-compiler", f"{cxx} does not compile for {arch}.", advice)
    if "__GLIBC__" not in macros:
        message = f"{cxx} does not compile for glibc, and ortbuild cannot build for musl, as on Alpine."
        advice = "Build and run it on a system with glibc, such as a Debian container."
        raise MissingTool("no-glibc", message, advice)
    lld = find_program(cxx, "ld.lld") if family == "clang" else None
    linker = lld or _require_program(cxx, "ld", flags)
    runtime = Path(tool_output(cxx, *flags, "-print-file-name=libstdc++.a"))
    if not runtime.is_absolute():
        raise MissingTool("missing-library", f"{cxx} has no static C++ library, libstdc++.a.", _ADVICE)
    programs = {
        # LLVM's own tools where clang has them, as only they index its LTO objects.
        name: (find_program(cxx, f"llvm-{name}") if family == "clang" else None)
        or _require_program(cxx, name, flags)
        for name in ("ar", "ranlib", "objcopy")
    }
    glibc = f"{macros['__GLIBC__']}.{macros['__GLIBC_MINOR__']}"
    # Some distributions build their compiler, and the C++ library that gets linked in, for newer processors.
    cpu = {"cpu": cpus.describe(cpus.from_macros(macros))} if (cpus := family_of(arch)) else {}
    versions = [_version(tool) for tool in (linker, programs["objcopy"])]
    return Toolchain(
        family=family,
        identity={
            "name": "system",
            "compiler": f"{family} {macros['__VERSION__'].strip(chr(34))}",
            "linker": versions[0],
            "libc": f"glibc {glibc}",
            "digest": hash_value([macros, versions, hash_file(cxx), hash_file(runtime)]),
        },
        requires={"glibc": glibc} | cpu,
        cc=cc,
        cxx=cxx,
        programs=programs,
        lld=bool(lld),
        driver_flags=target,
        sysroot=sysroot,
        ccache=ccache_on_path(),
        protocs=protocs_on_path(),
    )


def probe_llvm(compiler: str | None, linker: str, programs: Sequence[str]) -> Toolchain:
    """A clang with one of LLVM's linkers and its tools, for another system. The caller sets its target."""
    cc, cxx = _find_compilers(compiler, ("clang",))
    advice = (
        "Install a full LLVM: `apt-get install clang lld llvm`. On Linux x86_64, `--toolchain conda` has one."
    )
    if _family(cxx) != "clang":
        raise MissingTool("wrong-compiler", f"{cxx} is not clang, which this platform needs.", advice)
    found = {}
    for name in (linker, *programs):
        path = find_program(cxx, name if name in (linker, "dsymutil") else f"llvm-{name}")
        if not path:
            raise MissingTool("missing-tool", f"LLVM's {name} was not found beside {cxx}.", advice)
        found[name] = path
    versions = [_version(cxx), _version(found.pop(linker))]
    return Toolchain(
        family="clang",
        identity={
            "name": "system",
            "compiler": versions[0].partition(" (")[0],
            "linker": versions[1].partition(" (")[0],
            "digest": hash_value([versions, hash_file(cxx)]),
        },
        cc=cc,
        cxx=cxx,
        programs=found,
        lld=True,
        ccache=ccache_on_path(),
        protocs=protocs_on_path(),
    )


def ccache_on_path() -> Path | None:
    found = shutil.which("ccache")
    return Path(found) if found else None


def tool_output(
    program: Path, *arguments: str, env: Mapping[str, str] | None = None, advice: str = _ADVICE
) -> str:
    finished = process.run([program, *arguments], env=env, timeout=60)
    if not finished.ok:
        raise MissingTool("broken-compiler", f"{program} does not work: {finished.output.strip()}", advice)
    return finished.output.strip()


def _find_compilers(compiler: str | None, defaults: Sequence[str]) -> tuple[Path, Path]:
    found = next(filter(None, map(shutil.which, [compiler] if compiler else defaults)), None)
    if not found:
        message = f"The compiler {compiler!r} was not found." if compiler else "No C++ compiler was found."
        raise MissingTool("missing-compiler", message, _ADVICE)
    cc = Path(found).absolute()
    name = re.sub(r"clang|gcc|^cc$", lambda match: _CXX_NAMES[match[0]], cc.name)
    if name == cc.name or not shutil.which(cc.with_name(name)):
        raise MissingTool(
            "missing-compiler",
            f"There is no C++ compiler beside {cc}.",
            f"Name the C compiler of a full installation, such as `--toolchain clang-19`. {_ADVICE}",
        )
    return cc, cc.with_name(name)


def _family(cxx: Path) -> Literal["clang", "gcc"]:
    macros = _macros(cxx, ("-DORTBUILD_NO_HEADERS",), _ADVICE)
    family: Literal["clang", "gcc"] = "clang" if "__clang__" in macros else "gcc"
    major = macros["__clang_major__" if family == "clang" else "__GNUC__"]
    if int(major) < _OLDEST[family]:
        message = f"{cxx} is {family} {major}, and the oldest supported is {_OLDEST[family]}."
        raise MissingTool("old-compiler", message, _ADVICE)
    return family


def _macros(cxx: Path, flags: Sequence[str], advice: str) -> dict[str, str]:
    """The macros of the compiler and of its C and C++ libraries: their versions and configuration."""
    output = tool_output(cxx, *flags, "-dM", "-E", str(_PROBE), advice=advice)
    macros = dict(re.findall(r"^#define (\S+) ?(.*)$", output, re.MULTILINE))
    if "__GNUC__" not in macros:
        raise MissingTool("broken-compiler", f"{cxx} is neither clang nor gcc.", _ADVICE)
    return macros


def _version(program: Path) -> str:
    return tool_output(program, "--version").partition("\n")[0]


def find_program(cxx: Path, name: str, flags: Sequence[str] = ()) -> Path | None:
    found = shutil.which(tool_output(cxx, *flags, f"-print-prog-name={name}"))
    return Path(found) if found else None


def _require_program(cxx: Path, name: str, flags: Sequence[str]) -> Path:
    if found := find_program(cxx, name, flags):
        return found
    advice = "Install binutils: `apt-get install binutils`."
    raise MissingTool("missing-tool", f"{name} was not found.", advice)
