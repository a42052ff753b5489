"""The options that make clang count what runs, and those that make it use the counts.

Clang counts branches of the source, not of its optimized code. So a profile fits another processor, system,
batch or compiler release wherever a function's name and body are the same. Any other function is compiled as
with no profile.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ortbuild.compile.failures import first_error
from ortbuild.compile.tuning import Goal, goal_of
from ortbuild.compile.units import Unit
from ortbuild.compile.workspace import Workspace
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.profile import read_counts
from ortbuild.recipe.tables import platform_row
from ortbuild.toolchains.profdata import find_profdata
from ortbuild.util import process
from ortbuild.util.errors import InputError
from ortbuild.util.files import hash_file, hash_value, replacing, write_bytes

# The counts are kept only where LLVM_PROFILE_FILE names a file.
_COUNT = f"-fprofile-instr-generate={os.devnull}"
# A local function's record is named after its file, which would be its batch.
_ONE_FILE_NAME = ("-Xclang", "-main-file-name", "-Xclang", "ortbuild")
_NAMES = Path(__file__).with_name("profile_names.txt")
_RECORD = re.compile(rb"^(?:ortbuild[:;])?(\w+)\n# Func Hash:\n\d+\n.*\n\d+\n.*\n((?:\d+\n)+)", re.MULTILINE)


@dataclass(frozen=True)
class ProfileFlags:
    """MLAS, whose goal is `speed`, gets none: which of its kernels run depends on the processor."""

    compile: Mapping[Goal, tuple[str, ...]] = field(default_factory=dict)
    link: tuple[str, ...] = ()

    def added_to(self, unit: Unit) -> Unit:
        if not (goal := goal_of(unit)) or not (flags := self.compile.get(goal)):
            return unit
        return replace(unit, command=replace(unit.command, codegen=(*unit.command.codegen, *flags)))


def prepare_profile(plan: Plan, workspace: Workspace) -> ProfileFlags:
    """Write the files that the flags name."""
    if plan.instrumented:
        counting = ("-Oz", _COUNT, "-fprofile-update=atomic", *_ONE_FILE_NAME)
        return ProfileFlags({"loops": counting, "size": counting}, (_COUNT,))
    if not plan.profile:
        return ProfileFlags()
    folder = f"profile-{hash_value([plan.profile.sha256, hash_file(_NAMES)])[:12]}"
    counts, names, order = (f"{folder}/{name}" for name in ("counts.profdata", "names.txt", "order.txt"))
    text, platform = read_counts(plan.profile), platform_row(plan.platform)
    _index(text, plan.profile.path, workspace, workspace.root / counts)
    write_bytes(workspace.root / names, _NAMES.read_bytes())
    prefix = b"_" if platform.is_apple else b""
    write_bytes(workspace.root / order, b"".join(prefix + name + b"\n" for name in functions_that_ran(text)))
    link: tuple[str, ...] = ()
    if platform.is_apple:
        link = (f"-Wl,-order_file,{order}",)
    elif "ELF" in platform.formats and workspace.toolchain.lld:
        link = (f"-Wl,--symbol-ordering-file={order},--no-warn-symbol-ordering",)
    using = (f"-fprofile-instr-use={counts}", "-Xclang", f"-fprofile-remapping-file={names}", *_ONE_FILE_NAME)
    # Otherwise all but the hottest 95% would be compiled for size, and a small model beside a large one too.
    return ProfileFlags({"loops": (*using, "-mllvm", "-pgso-cold-code-only")}, link)


def functions_that_ran(counts: bytes) -> Sequence[bytes]:
    """The busiest first, so that a run's code lies together, and so does the code that only loads a model."""
    busiest = {name: max(map(int, values.split())) for name, values in _RECORD.findall(counts)}
    return sorted((name for name in busiest if busiest[name]), key=lambda name: (-busiest[name], name))


def _index(text: bytes, source: Path, workspace: Workspace, output: Path) -> None:
    write_bytes(text_file := output.with_suffix(".proftext"), text)
    with replacing(output) as scratch:
        command = (find_profdata(workspace.toolchain), "merge", text_file, "-o", scratch)
        finished = process.run(command, env=workspace.environment, log=workspace.log)
        if not finished.ok:
            message = f"LLVM cannot read the profile {source}:\n{first_error(finished.output)}"
            raise InputError("bad-profile", message, "Make it again with --optimize-for.")
    text_file.unlink()
