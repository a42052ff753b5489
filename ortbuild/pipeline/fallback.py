"""Find the optimizations that a build fails with. The answer does not depend on the order of failures."""

from ortbuild.compile.compiler import RecurringFailure
from ortbuild.sources.patching import without_fallback
from ortbuild.sources.tree import SourceTree
from ortbuild.util.errors import BuildError
from ortbuild.util.reporter import Reporter


def leave_out_culprits(failure: RecurringFailure, tree: SourceTree, reporter: Reporter) -> None:
    """Take them out of the tree. If it is not their fault, raise the failure."""
    suspects = tree.applied_optimizations
    if not suspects:
        raise failure
    if failure.compiles_now:
        with reporter.step("Trying that file without the optimizations"):
            culprits = _culprits(failure, suspects, tree)
    elif tree.plan.fallback:
        culprits = suspects  # Only a whole build can tell, so all go at once.
    else:
        raise failure
    if not tree.plan.fallback:
        raise without_fallback(culprits, str(failure)) from failure
    reporter.note(f"Going on without {', '.join(culprits)}. {failure}")
    tree.patch_again(without=[*tree.left_out, *culprits])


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
            raise failure
        culprits = suspects
        for name in suspects:
            others = [other for other in culprits if other != name]
            if others and compiles_without(others):
                culprits = others
    finally:
        tree.left_out = earlier
    return culprits
