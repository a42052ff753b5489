"""Make nvcc use the build's own host compiler, and give the same bytes in any folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ortbuild.recipe.plan import CUDA_TOOLKIT, Flags
from ortbuild.toolchains.sdks import Sdk
from ortbuild.toolchains.toolchain import Toolchain
from ortbuild.util import process
from ortbuild.util.units import numbers

BYTES_PER_JOB = 4 * 10**9
_SEED = "--frandom-seed=0"
# Each with the first toolkit that has it.
_OPTIONS = {"--objdir-as-tempdir": (11, 4), "--compress-mode=size": (12, 8), _SEED: (12, 9)}
_VALUED = ("-Xcompiler", "-Xcudafe", "-Xptxas", "-Xfatbin", "--compiler-options", "--Werror", "-Werror")


def variables(toolchain: Toolchain, sdks: Mapping[str, Sdk], flags: Flags, own: str) -> dict[str, str]:
    """`own` is what the recipe sets CMAKE_CUDA_FLAGS to."""
    if CUDA_TOOLKIT not in sdks:
        return {}
    version = numbers(sdks[CUDA_TOOLKIT].version)
    words = [option for option, first in _OPTIONS.items() if version >= first]
    if toolchain.family == "msvc":
        return {"CMAKE_CUDA_FLAGS": " ".join([*(word for word in words if word != _SEED), own])}
    sysroot = [f"--sysroot={toolchain.sysroot}"] if toolchain.sysroot else []
    # nvcc splits at commas, and hands the pieces to a shell.
    passed = (
        flag for flag in (*toolchain.flags, *sysroot, *toolchain.linking, *flags.compile) if "," not in flag
    )
    words += [f'-Xcompiler="{flag}"' if " " in flag else f"-Xcompiler={flag}" for flag in passed]
    # Its list of host compilers ends at those that were out when it was.
    words.append("-allow-unsupported-compiler")
    return {
        "CMAKE_CUDA_HOST_COMPILER": toolchain.cxx.as_posix(),
        "CMAKE_CUDA_FLAGS": f"{process.command_line(words)} {own}".strip(),
    }


def takes_value(word: str) -> bool:
    return word in _VALUED


def own_flags(flags: Sequence[str], source: str, host_flags: Sequence[str]) -> tuple[str, ...]:
    """It names each file's private kernels after a hash of the file's whole path, unless told another."""
    named = (f"{stage}=--orig_src_path_name={source}" for stage in ("-Xcicc", "-Xcudafe"))
    return ("-w", *(f"-Xcompiler={flag}" for flag in host_flags), *(named if _SEED in flags else ()))
