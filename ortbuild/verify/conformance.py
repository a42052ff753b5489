"""ONNX's test cases for single operators."""

import locale
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ortbuild.archive.record import Record
from ortbuild.checks.result import Check
from ortbuild.recipe.plan import RUNTIME
from ortbuild.sources.tree import open_source
from ortbuild.util.cache import Cache
from ortbuild.util.errors import summarize
from ortbuild.util.reporter import Reporter
from ortbuild.verify.cases import data_sets, read_sample
from ortbuild.verify.deviations import FILES, Deviations, read_deviations
from ortbuild.verify.tensors import first_difference
from ortbuild.verify.values import Crashed, LibraryError, ModelRunner, Tolerance, UnsupportedValue

NAME = "conformance"
_CASES = "onnx/backend/test/data/node"
_LOCALE = "en_US.UTF-8"
"""The locale that StringNormalizer needs."""

Outcome = Literal["passed", "wrong", "refused", "crashed", "skipped"]


@dataclass(frozen=True)
class CaseResult:
    name: str
    outcome: Outcome
    detail: str = ""
    excused: bool = False
    """It did not pass, but nor does the reference; or, with no reference, upstream knows that it does not."""


@dataclass(frozen=True)
class Conformance(Check):
    cases: tuple[CaseResult, ...]


def check_conformance(
    record: Record,
    runner: ModelRunner,
    reference: ModelRunner | None,
    cache: Cache,
    reporter: Reporter,
    scratch: Path,
) -> Check:
    sources = {source.name: source for source in record.sources if source.origin}
    if "onnx" not in sources:
        return Check(NAME, "unverified", "the record names no onnx source to take the cases from")
    if RUNTIME not in sources and reference is None:
        return Check(NAME, "unverified", "upstream's known deviations cannot be fetched; pass --reference")
    data = open_source(sources["onnx"], cache, reporter, scratch / "onnx", take={_CASES: "node"})
    deviations = Deviations()
    if RUNTIME in sources:
        lists = open_source(sources[RUNTIME], cache, reporter, scratch / "lists", take=FILES)
        deviations = read_deviations(lists)
    with reporter.step("Run the ONNX node cases"):
        return run_cases(
            sorted(data.glob("node/*/model.onnx")), runner, reference, deviations, reporter.progress
        )


def run_cases(
    models: Sequence[Path],
    runner: ModelRunner,
    reference: ModelRunner | None,
    deviations: Deviations,
    progress: Callable[[int, int, str], None],
) -> Conformance:
    cases = []
    for done, model in enumerate(models):
        progress(done, len(models), model.parent.name)
        tolerance = deviations.tolerance(model.parent.name)
        case = run_case(model, runner, tolerance)
        if case.outcome not in ("passed", "skipped"):
            if reference:
                case = replace(case, excused=run_case(model, reference, tolerance).outcome != "passed")
            else:
                case = replace(case, excused=deviations.covers(case.name))
        cases.append(case)
    return summarize_cases(cases, "the reference" if reference else "upstream's list of deviations")


def run_case(model: Path, runner: ModelRunner, tolerance: Tolerance) -> CaseResult:
    name, data = model.parent.name, model.read_bytes()
    try:
        with runner.open(data) as session:
            samples = [read_sample(folder, session) for folder in data_sets(model)]
            if not samples or any(sample.expected is None for sample in samples):
                raise UnsupportedValue("it has no expected outputs")
            for sample in samples:
                actual = runner.run(session, sample.feeds)
                if mismatch := first_difference(session.outputs, actual, sample.expected or [], tolerance):
                    return CaseResult(name, "wrong", mismatch)
    except LibraryError as error:
        if b"StringNormalizer" in data and not _has_locale():
            return CaseResult(name, "skipped", f"this host lacks the locale {_LOCALE}")
        return CaseResult(name, "crashed" if isinstance(error, Crashed) else "refused", str(error))
    except UnsupportedValue as error:
        return CaseResult(name, "skipped", str(error))
    return CaseResult(name, "passed")


def _has_locale() -> bool:
    before = locale.setlocale(locale.LC_COLLATE)
    try:
        locale.setlocale(locale.LC_COLLATE, _LOCALE)
    except locale.Error:
        return False
    locale.setlocale(locale.LC_COLLATE, before)
    return True


def summarize_cases(cases: Sequence[CaseResult], baseline: str) -> Conformance:
    counts = Counter(case.outcome for case in cases)
    rest = ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common() if outcome != "passed")
    detail = f"{counts['passed']:,} of {len(cases):,} cases passed" + (f" ({rest})" if rest else "")
    if failures := [c.name for c in cases if c.outcome not in ("passed", "skipped") and not c.excused]:
        return Conformance(
            NAME, "failed", f"{detail}; not excused by {baseline}: {summarize(failures)}", tuple(cases)
        )
    if not counts["passed"]:
        return Conformance(NAME, "unverified", detail, tuple(cases))
    return Conformance(NAME, "passed", f"{detail}; no failure beyond {baseline}", tuple(cases))
