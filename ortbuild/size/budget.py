"""Check a size report against budgets."""

from collections.abc import Iterable

from ortbuild.checks.result import Check
from ortbuild.recipe.budget import Budget
from ortbuild.recipe.names import advice
from ortbuild.recipe.rows import OwnRows
from ortbuild.recipe.tables import ep_rows
from ortbuild.size.attribute import UNATTRIBUTED
from ortbuild.size.components import COMPONENTS
from ortbuild.size.compress import LEVELS
from ortbuild.size.report import Part, SizeChange, SizeReport
from ortbuild.util.errors import InputError, Problem

_LISTED = 3


def validate_budgets(budgets: Iterable[Budget], own: OwnRows) -> None:
    """A mistyped component would have no bytes, and so be within any budget."""
    valid = {
        name.lower(): name for name in (*LEVELS, *COMPONENTS, *ep_rows(own).keys() - {"cpu"}, UNATTRIBUTED)
    }
    problems = [
        Problem("usage", f"The budget {each.text!r} names no codec or component.", advice(each.of, valid))
        for each in budgets
        if each.of and each.of not in valid
    ]
    if problems:
        raise InputError.of(problems)


def check_budget(
    budget: Budget, report: SizeReport, earlier: SizeReport | None, change: SizeChange | None
) -> Check:
    name, what = f"budget:{budget.text}", budget.of or "the library"
    if budget.growth and not earlier:
        return Check(name, "unverified", "growth needs an earlier build: pass --against")
    size, before = _size(budget, report), _size(budget, earlier) if earlier and budget.growth else 0
    if size is None or before is None:
        return Check(name, "unverified", "without symbols, components are not known")
    limit = budget.limit(before)
    detail = (
        f"{what} has {size:,} bytes, {abs(size - limit):,} {'over' if size > limit else 'under'} {limit:,}"
    )
    if size <= limit:
        return Check(name, "passed", detail)
    if change is None:
        largest = [f"{part.name} {part.bytes:,}" for part in report.parts("component")[:_LISTED]]
        return Check(
            name, "failed", detail + (f". Largest: {', '.join(largest)}" if report.is_attributed else "")
        )
    grown = [
        text for parts in (change.components or change.sections, change.operators) if (text := _grown(parts))
    ]
    return Check(
        name, "failed", detail + (f". What grew most: {'; of operators, '.join(grown)}" if grown else "")
    )


def over_budget(checks: Iterable[Check]) -> list[Problem]:
    return [
        Problem(
            "over-budget",
            f"The budget {check.name.partition(':')[2]} is exceeded: {check.detail}.",
            "Leave out a provider or feature, build for your models with --model, or raise the budget.",
        )
        for check in checks
        if check.status == "failed"
    ]


def _size(budget: Budget, report: SizeReport) -> int | None:
    if not budget.of:
        return report.bytes
    if budget.of in report.compressed:
        return report.compressed[budget.of]
    sizes = {part.name.lower(): part.bytes for part in report.parts("component")}
    return sizes.get(budget.of, 0) if report.is_attributed else None


def _grown(parts: Iterable[Part] | None) -> str:
    return ", ".join([f"{part.name} {part.bytes:+,}" for part in parts or () if part.bytes > 0][:_LISTED])
