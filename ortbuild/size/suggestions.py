"""What to try next for a smaller build."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from packaging.version import InvalidVersion, Version
from pydantic import ValidationError

from ortbuild.archive.record import Record
from ortbuild.recipe.conflicts import is_possible, with_implied
from ortbuild.recipe.kernels import ANY_OPERATOR
from ortbuild.recipe.tables import tables
from ortbuild.recipe.target import Target
from ortbuild.size import savings
from ortbuild.size.report import SizeReport


@dataclass(frozen=True)
class Suggestion:
    name: str
    action: str
    cost: str
    estimated_saving: int | None
    """Uncompressed bytes, for this step alone. None if the report cannot tell."""


def suggestions(report: SizeReport) -> list[Suggestion]:
    """Largest saving first. Only an archive says what it was built with, and so what it could do without."""
    if not (record := report.record):
        removable = savings.by_stripping(report)
        strip = Suggestion("strip", "Strip it", "debuggers need a copy from before", _rounded(removable))
        return [strip] if removable else []
    target = replace(record.target, own_rows=record.own_rows)
    if record.imported or record.is_plugin or not _is_known(target):
        return []
    found = [*_features(report, record, target), *_providers(report, target)]
    if record.is_static:
        # Most of it is tables for the linker, which also decides how much of the rest a program gets.
        found = [replace(each, estimated_saving=None) for each in found]
    return sorted(found, key=lambda each: -(each.estimated_saving or 0))


def caveat(report: SizeReport, found: Sequence[Suggestion]) -> str:
    """What a reader must know about those suggestions, or why there are none."""
    if not report.record:
        return "This file does not say how it was built. For build options to try, name an archive."
    if not found:
        return "There is no smaller selection to suggest for this build."
    if report.record.is_static:
        return "The linker decides what a static library adds to a program, so no saving is estimated."
    return "Each saving is an estimate, in uncompressed bytes, for that step alone. They overlap."


def _is_known(target: Target) -> bool:
    """An archive from a later ortbuild can have rows whose constraints this one does not know."""
    try:
        Version(target.version)
        rows = tables(target.own_rows)
        with_implied(target.eps, rows.eps)
    except (InvalidVersion, ValidationError, LookupError, TypeError):
        return False
    return target.platform in rows.platforms and target.arch in rows.arches


def _features(report: SizeReport, record: Record, target: Target) -> Iterator[Suggestion]:
    providers = [name for name in target.eps if name != "cpu"]
    keeps_all = any(each.operator == ANY_OPERATOR for each in record.operators or ())
    if "reduced" not in target.features or keeps_all:
        reducible = [name for name in providers if tables(target.own_rows).eps[name].reducible]
        saving = _rounded(savings.by_reducing(report, providers, reducible))
        yield Suggestion("reduced", "Add --model MODEL", "runs only the models that you name", saving)

    steps = {
        "minimal": ("loads only .ort files", savings.by_minimal(report)),
        "lto": ("takes longer to build", savings.by_lto(report)),
        "no-exceptions": ("an error can abort the process", savings.by_no_exceptions(report)),
    }
    if "no-exceptions" not in target.features:
        steps["no-exception-catching"] = ("an error is thrown to JavaScript", None)
    for name, (cost, estimate) in steps.items():
        if name not in target.features and is_possible(replace(target, features=(*target.features, name))):
            yield Suggestion(name, f"Add --feature {name}", cost, _rounded(estimate))

    if (name := "full-exception-catching") in target.features:
        yield Suggestion(f"no-{name}", f"Add --no-feature {name}", "an error can leak memory", None)


def _providers(report: SizeReport, target: Target) -> Iterator[Suggestion]:
    rows = {name: row.at(target.version) for name, row in tables(target.own_rows).eps.items()}
    for name in target.eps:
        others = tuple(other for other in target.eps if other != name)
        is_needed = name == "cpu" or name in with_implied(others, rows)
        if not is_needed and is_possible(replace(target, eps=others)):
            saving = _rounded(savings.of_component(report, name))
            yield Suggestion(
                f"no-{name}", f"Leave out --ep {name}", "another provider runs its nodes", saving
            )


def _rounded(saving: float | None) -> int | None:
    """To two digits, as more would claim a precision that an estimate lacks."""
    return round(float(f"{saving:.2g}")) if saving else None
