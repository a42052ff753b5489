"""Turn each unit's goal in `tuning.toml` into its compiler's options."""

from collections.abc import Sequence
from dataclasses import replace

from ortbuild.compile.tuning import Goal, goal_of
from ortbuild.compile.units import Command, Unit
from ortbuild.compile.workspace import Workspace
from ortbuild.util import process
from ortbuild.util.reporter import Reporter

# The linker cannot fold functions that have exception tables.
_MERGE_FUNCTIONS = ("-Xclang", "-fmerge-functions")
_CLANG: dict[Goal, tuple[str, ...]] = {
    "speed": ("-O3",),
    "loops": ("-O3", "-fno-unroll-loops", *_MERGE_FUNCTIONS),
    "size": ("-Oz", *_MERGE_FUNCTIONS),
}
_LLVM_INLINING = (
    # Outside loops, inline only what is about as short as its call, or is marked `inline`.
    "-inline-threshold=25",
    # A call that runs this many times as often as its caller is in a loop, and has a higher limit.
    "-hot-callsite-rel-freq=6",
    "-locally-hot-callsite-threshold=275",
)
_LLVM_FOR_LOOPS = (
    *_LLVM_INLINING,
    # Vectorize the terms of a floating-point sum, and still add them in order.
    "-force-ordered-reductions",
    # It widens the load of a scalar that was just stored, which then has to wait for the store.
    "-disable-vector-combine",
    # These two copy code for little gain.
    "-tail-dup-placement=false",
    "-enable-epilogue-vectorization=false",
)
# A short loop that straddles two lines of the instruction cache can take twice as long.
_LLVM_FOR_X86_LOOPS = ("-x86-experimental-pref-innermost-loop-alignment=5",)
_LLVM_FOR_LTO = (
    # The compiler has inlined the calls in loops. A second round would only add to set-up and error paths.
    "-inline-threshold=5",
    "-inlinehint-threshold=15",
    # Copy only tiny functions between files, and merge those that differ only in their types.
    "-import-instr-limit=5",
    "-enable-merge-functions",
)
# To 2 bytes, in place of 16. Loops keep their own alignment.
_LLVM_FOR_X86_LTO = ("-align-all-functions=1",)
_GCC: dict[Goal, tuple[str, ...]] = {
    "speed": ("-O3",),
    "loops": ("-O2", "-ftree-vectorize", "-fvect-cost-model=dynamic", "-funswitch-loops"),
    "size": (),
}
_MSVC_FOR_SPEED = {"/O1": "/O2", "/Ob1": "/Ob2"}


def loop_options(workspace: Workspace, arch: str, reporter: Reporter) -> tuple[str, ...]:
    """The options of LLVM itself for the goal `loops`. It promises none of them, so each is tried first."""
    if workspace.toolchain.family != "clang":
        return ()
    wanted = (*_LLVM_FOR_LOOPS, *(_LLVM_FOR_X86_LOOPS if arch.startswith("x86") else ()))

    def accepts(*options: str) -> bool:
        command = (str(workspace.toolchain.cxx), *_for_llvm(options), "-fsyntax-only", "-xc++", "-")
        return "Unknown command line argument" not in process.run(command, env=workspace.environment).output

    if accepts(*wanted):
        return wanted
    known = tuple(filter(accepts, wanted))
    unknown = (option.partition("=")[0] for option in wanted if option not in known)
    reporter.note(f"This clang lacks LLVM's {', '.join(unknown)}, so kernels may be slower or larger")
    return known


def lto_options(llvm_options: Sequence[str], arch: str) -> tuple[str, ...]:
    """For lld, as with LTO it is the linker that vectorizes and generates code."""
    kept = (option for option in llvm_options if option not in _LLVM_INLINING)
    options = (*kept, *_LLVM_FOR_LTO, *(_LLVM_FOR_X86_LTO if arch.startswith("x86") else ()))
    return tuple(f"-Wl,-mllvm,{option}" for option in options)


def with_goals(units: Sequence[Unit], family: str, llvm_options: Sequence[str]) -> tuple[Unit, ...]:
    def tuned(command: Command, goal: Goal) -> Command:
        if command.is_msvc:
            speed = {} if goal == "size" else _MSVC_FOR_SPEED
            return replace(command, flags=tuple(speed.get(flag, flag) for flag in command.flags))
        # Another level is the choice of the user's configuration, or of upstream for one file.
        if [flag for flag in command.flags if flag.startswith("-O")][-1:] != ["-Os"]:
            return command
        if family == "gcc":
            # It ignores a header that was precompiled at another level.
            return replace(command, flags=(*command.flags, *_GCC[goal]))
        return replace(command, codegen=(*_CLANG[goal], *_for_llvm(llvm_options if goal == "loops" else ())))

    return tuple(
        replace(unit, command=tuned(unit.command, goal)) if (goal := goal_of(unit)) else unit
        for unit in units
    )


def _for_llvm(options: Sequence[str]) -> list[str]:
    return [word for option in options for word in ("-mllvm", option)]
