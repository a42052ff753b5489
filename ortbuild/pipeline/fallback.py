"""The way down from a build that fails: without some optimizations, and then the plain compile.

Where it ends does not depend on the order of failures.

A file that fails to compile is tried with no optimization, then with each put back, so only the culprits go.
The plain compile starts with the file that failed, so a real error is reported at once. A killed compiler, a
full disk, a resource limit or a failed check of the archive causes no fallback.
"""

from dataclasses import replace

from ortbuild.compile.failures import RecurringFailure
from ortbuild.sources.patching import without_fallback
from ortbuild.sources.tree import SourceTree
from ortbuild.util.errors import BuildError
from ortbuild.util.reporter import Reporter


def leave_out_culprits(failure: RecurringFailure, tree: SourceTree, reporter: Reporter) -> bool:
    """Take the optimization patches that may have caused it out of the tree. False if there are none."""
    suspects, culprits = tree.applied_optimizations, []
    if failure.culprit in suspects:
        culprits = [failure.culprit]
    elif suspects and failure.compiles_now:
        with reporter.step("Trying that file without the optimizations"):
            culprits = _culprits(failure, suspects, tree)
    elif failure.in_symbols and tree.plan.fallback:
        culprits = suspects  # Only a whole build can tell, so all go at once.
    if not culprits:
        return False
    if not tree.plan.fallback:
        raise without_fallback(culprits, str(failure)) from failure
    reporter.note(f"Going on without {', '.join(culprits)}. {failure}")
    tree.patch_again(without=[*tree.left_out, *culprits])
    return True


def prepare_plain_compile(failure: RecurringFailure, tree: SourceTree, reporter: Reporter) -> None:
    if not tree.plan.fallback:
        hint = "With fallback, the build would try again with none of ortbuild's tuning."
        raise BuildError.of(replace(each, next=f"{hint} {each.next}") for each in failure.problems)
    reporter.note(f"Trying again as a plain compile, which is several times slower. {failure}")
    tree.patch_again(without=[patch.name for patch in tree.plan.patches if patch.kind == "optimization"])


def _culprits(failure: RecurringFailure, suspects: list[str], tree: SourceTree) -> list[str]:
    earlier = tree.left_out

    def compiles_without(names: list[str]) -> bool:
        try:
            tree.patch_again(without=[*earlier, *names])
        except BuildError as error:
            if error.problems[0].code != "patch-drifted":
                raise
            return False  # A fix builds on one of them.
        return bool(failure.compiles_now and failure.compiles_now())

    try:
        if not compiles_without(suspects):
            return []
        culprits = suspects
        for name in suspects:
            others = [other for other in culprits if other != name]
            if others and compiles_without(others):
                culprits = others
    finally:
        tree.left_out = earlier
    return culprits
