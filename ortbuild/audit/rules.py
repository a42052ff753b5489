"""Apply every rule to every binary and slice, so that each promise gets a row."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from ortbuild.audit import c_runtime, floors, linkage, processor, safety
from ortbuild.audit.inputs import AuditedFile, Requirements, RuleResult, member_names
from ortbuild.checks.result import NOT_APPLICABLE, Check, worst_status
from ortbuild.recipe.plan import AUDIT_CHECKS
from ortbuild.util.errors import summarize

_RULES: Mapping[str, Callable[[AuditedFile], RuleResult]] = {
    "architecture": floors.architecture,
    "exports": linkage.exports,
    "executable-stack": safety.executable_stack,
    "hardening": safety.hardening,
    "glibc": floors.glibc,
    "libstdc++": floors.libstdcxx,
    "minimum-os": floors.minimum_os,
    "processor": processor.processor,
    "page-alignment": floors.page_alignment,
    "needed-libraries": linkage.needed_libraries,
    "run-paths": linkage.run_paths,
    "soname": linkage.soname,
    "c-runtime": c_runtime.c_runtime,
    "build-paths": safety.build_paths,
    "signature": safety.signature,
}
# Every other rule is given one slice at a time, and cannot pass one with code that was not read.
_ON_WHOLE_FILES = ("architecture", "soname", "build-paths")


def apply_rules(binaries: Iterable[AuditedFile]) -> list[Check]:
    """One row for each check that applies to any of the files, is promised, or is listed to skip."""
    results: dict[str, dict[str, Check | None]] = defaultdict(dict)
    kinds: dict[str, None] = {}
    required = Requirements()
    for binary in binaries:
        required, slices = binary.required, binary.slices()
        kinds |= dict.fromkeys(each.description for each in slices)
        for name in AUDIT_CHECKS:
            if name in _ON_WHOLE_FILES or len(slices) == 1:
                results[name][binary.path] = _apply(name, binary)
                continue
            for number, each in enumerate(slices, 1):
                results[name][f"{binary.path}, slice {number} ({each.parts[0].machine})"] = _apply(name, each)
    rows = (_row(name, results[name], required, summarize(kinds)) for name in AUDIT_CHECKS)
    return [row for row in rows if row]


def _apply(name: str, binary: AuditedFile) -> Check | None:
    if not (result := _RULES[name](binary)):
        return None
    status, detail = result
    if status == "passed" and binary.unread and name not in _ON_WHOLE_FILES:
        why = f"input for link-time optimization is not read: {member_names(binary.unread)}"
        return Check(name, "unverified", why)
    if status == "failed" and name in binary.required.skip:
        return Check(name, "unverified", f"skipped, though {detail}")
    return Check(name, status, detail)


def _row(name: str, results: Mapping[str, Check | None], required: Requirements, kinds: str) -> Check | None:
    checks = {label: check for label, check in results.items() if check}
    is_promised = name in required.promised
    if not checks:
        detail = f"it does not apply to this kind of file: {kinds}"
        if is_promised:
            return Check(name, "unverified", detail)
        if name in required.skip:
            return Check(name, "unverified", f"skipped, and {detail}", reason=NOT_APPLICABLE)
        return None
    row = next(iter(checks.values()))
    if len(results) > 1 and (len(checks) == 1 or len(set(checks.values())) > 1):
        status = worst_status(checks.values())
        details = (f"{label}: {check.detail}" for label, check in checks.items() if check.status == status)
        row = Check(name, status, "; ".join(details))
    notes = [row.detail]
    if is_promised and (others := [label for label in results if label not in checks]):
        notes.append(f"it does not apply to {summarize(others, 3)}")
    if row.status != "passed" and name in required.unpromised:
        detail = f"an imported build does not promise this, and {row.detail}"
        return Check(name, "unverified", detail, reason=NOT_APPLICABLE)
    if row.status == "passed" and name in required.skip:
        notes.append("it need not be skipped")
    return replace(row, detail="; ".join(notes))
