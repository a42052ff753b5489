"""The ways in which real programs link or load the library, and leave."""

import shutil
from pathlib import Path

from ortbuild.archive.record import Record
from ortbuild.checks.result import NOT_APPLICABLE, Check, why_no_builtin_models
from ortbuild.recipe.tables import platform_row
from ortbuild.verify.consumer import build_target, run_program
from ortbuild.verify.known_answers import MODEL
from ortbuild.verify.options import RunOptions

HOSTS = "hosts"
_PATCH = "environment-outlives-exit.patch"
# The keys are the targets and the arguments of example/host.c.
_PROGRAMS = {"linked": "is linked to it", "loading": "loads it", "static": "is linked with -static"}
_WAYS = {
    "restart": "stops it and starts it again",
    "atexit": "releases it from atexit",
    "leak": "never releases it",
    "destructor": "releases it from a destructor",
    "fork": "forks a child that opens its own session",
}


def check_hosts(record: Record, top: Path, options: RunOptions, consumer: Check) -> Check:
    """C programs that link the library, load it or are fully static can restart the runtime, release it
    during exit or never, and fork. A forked child must open sessions of its own: an inherited one crashes or
    hangs, in Microsoft's library too.

    It builds in the folder that the check `consumer` has configured.
    """
    check = _try_hosts(record, top, options, consumer)
    promised = _PATCH in {each.name for each in record.patches} | {
        each.name for each in record.skipped_patches
    }
    if check.status == "failed" and not promised:
        detail = f"it was built without {_PATCH}, so it does not promise this, and {check.detail}"
        return Check(HOSTS, "unverified", detail, reason=NOT_APPLICABLE)
    return check


def _try_hosts(record: Record, top: Path, options: RunOptions, consumer: Check) -> Check:
    if consumer.status != "passed":
        return Check(HOSTS, "unverified", f"it needs {consumer.name}, which is {consumer.status}")
    platform = platform_row(record.platform)
    programs = ["linked"]
    if not platform.is_windows and not record.is_static:
        programs.append("loading")
    if platform.glibc and record.is_static:
        programs.append("static")
    ways = ["restart", "atexit", "leak", *([] if platform.is_windows else ["destructor"])]
    # Apple's frameworks forbid their use after a fork, and qemu-user can hang if the child starts threads.
    ways += ["fork"] if platform.glibc and not options.emulator else []
    has_model = not why_no_builtin_models(record.features)
    model = [str(Path("..", Path(shutil.copy(MODEL, top.parent)).name))] if has_model else []
    for program in programs:
        subject = f"a program that {_PROGRAMS[program]}"
        if error := build_target(top, program, options):
            if program == "static" and build_target(top, "empty", options):
                return Check(
                    HOSTS, "unverified", f"the compiler cannot link any program with -static: {error}"
                )
            return Check(HOSTS, "failed", f"{subject} does not build: {error}")
        for way in ways:
            if failure := run_program(record, top, options, program, way, *model)[1]:
                return Check(HOSTS, "failed", f"{subject} and {_WAYS[way]} {failure}")
    held = "a session" if has_model else "an environment"
    return Check(HOSTS, "passed", f"{' and '.join(programs)} programs with {held} survive: {', '.join(ways)}")
