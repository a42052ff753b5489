"""The rule on the oldest processor. A file may declare one, but only running it shows which it needs."""

from dataclasses import replace

from ortbuild.audit.inputs import AuditedFile, RuleResult
from ortbuild.checks.result import NOT_EMULATED, PROCESSOR, Check
from ortbuild.recipe.processor import baseline, family_of


def processor(binary: AuditedFile) -> RuleResult:
    """Fails if the file declares a newer processor than the floor. Only a run can show a pass."""
    if not (family := family_of(binary.parts[0].machine)):
        return None
    least = baseline(binary.platform or "", family)
    declared = least.union(*(family.read(part.processor) for part in binary.parts))
    floors = [word for word in (binary.required.cpu or "").split() if word.partition("+")[0] in family.models]
    if not floors:
        found = f"it needs {family.describe(declared)}, and no floor is given (--cpu)"
        return None if declared == least else ("unverified", found)
    floor = least | family.read(floors[0])
    if not declared <= floor:
        return "failed", f"it needs {family.describe(declared)}, and the floor is {family.describe(floor)}"
    return "unverified", f"it declares no more than {family.describe(floor)}, but was not run on that"


def left_to_a_run(check: Check) -> Check:
    is_open = (check.name, check.status) == (PROCESSOR, "unverified")
    return replace(check, reason=NOT_EMULATED) if is_open else check
