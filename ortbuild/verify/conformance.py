"""ONNX's test cases for single operators."""

import locale
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import onnx

from ortbuild.archive.record import Record
from ortbuild.checks.result import Check
from ortbuild.model.limits import Limits, limits_of, onnx_release
from ortbuild.model.read import read_model
from ortbuild.recipe.plan import RUNTIME
from ortbuild.sources.tree import open_source
from ortbuild.util.cache import Cache
from ortbuild.util.errors import summarize
from ortbuild.util.reporter import Reporter
from ortbuild.util.units import version_numbers
from ortbuild.verify.cases import data_sets, read_sample
from ortbuild.verify.deviations import FILES, Deviations, read_deviations
from ortbuild.verify.node_cases import installed_cases
from ortbuild.verify.tensors import first_difference
from ortbuild.verify.values import Crashed, LibraryError, Loaded, ModelRunner, Tolerance, UnsupportedValue

NAME = "conformance"
_TESTS = "onnx/backend/test"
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
    record: Record | None,
    runner: ModelRunner,
    reference: ModelRunner | None,
    cache: Cache,
    reporter: Reporter,
    scratch: Path,
) -> Check:
    """ONNX's node cases pass, within upstream's tolerances. They come from the archive's `onnx` source, or
    from 1.23 on and for a bare library from the installed package. `cases` lists `{name, outcome, detail,
    excused}`, where `outcome` is `passed`, `wrong`, `refused`, `crashed` or `skipped`. A failure is excused
    if `--reference` does not pass that case either, or without one, if upstream lists it for the CPU. No case
    has a `com.microsoft` operator.
    """
    sources = {source.name: source for source in (record.sources if record else ()) if source.origin}
    if record and "onnx" not in sources:
        return Check(NAME, "unverified", "the record names no onnx source to take the cases from")
    if RUNTIME not in sources and reference is None:
        return Check(NAME, "unverified", "upstream's known deviations cannot be fetched; pass --reference")
    deviations = Deviations()
    if RUNTIME in sources:
        lists = open_source(sources[RUNTIME], cache, reporter, scratch / "lists", take=FILES)
        deviations = read_deviations(lists)

    def run(folder: Path, limits: Limits | None = None) -> Conformance:
        with reporter.step("Run the ONNX node cases"):
            models = sorted(folder.glob("*/model.onnx"))
            return run_cases(models, runner, reference, deviations, reporter.progress, limits)

    if record:
        data = open_source(sources["onnx"], cache, reporter, scratch / "onnx", take={_TESTS: "test"})
        if (data / "test/data/node").is_dir():
            return run(data / "test/data/node")
    built_with = sources["onnx"].version if record else onnx.__version__
    with installed_cases(cache, reporter) as folder:
        check = run(folder, limits_of(built_with))
    detail = f"{check.detail}; the cases are those of onnx {onnx.__version__}"
    if (
        check.status == "failed"
        and not reference
        and onnx_release(built_with) != onnx_release(onnx.__version__)
    ):
        advice = f"and upstream's list is for {built_with}: install that, or pass --reference"
        # The list may not know a case, but no case may crash the library.
        has_crash = any(case.outcome == "crashed" and not case.excused for case in check.cases)
        return replace(check, status="failed" if has_crash else "unverified", detail=f"{detail}, {advice}")
    return replace(check, detail=detail)


def run_cases(
    models: Sequence[Path],
    runner: ModelRunner,
    reference: ModelRunner | None,
    deviations: Deviations,
    progress: Callable[[int, int, str], None],
    limits: Limits | None = None,
) -> Conformance:
    cases, other_release = [], reference and _other_release(runner, reference)
    for done, model in enumerate(models):
        progress(done, len(models), model.parent.name)
        if limits and (why := _why_too_new(model, limits)):
            cases.append(CaseResult(model.parent.name, "skipped", why))
            continue
        tolerance = deviations.tolerance(model.parent.name)
        case = run_case(model, runner, tolerance)
        if case.outcome not in ("passed", "skipped"):
            theirs = run_case(model, reference, tolerance).outcome if reference else None
            # That another release cannot run a case does not excuse a wrong answer or a crash.
            is_unknown = not theirs or (other_release and theirs == "refused" != case.outcome)
            case = replace(case, excused=deviations.covers(case.name) if is_unknown else theirs != "passed")
        cases.append(case)
    baseline = "the reference" if reference else "upstream's list of deviations"
    return summarize_cases(cases, baseline + (f", which is {other_release}" if other_release else ""))


def _other_release(runner: ModelRunner, reference: ModelRunner) -> str | None:
    """The reference's version, if it is known to be of another release."""
    ours, theirs = runner.load(), reference.load()
    if not (isinstance(ours, Loaded) and isinstance(theirs, Loaded)):
        return None
    return (
        theirs.version if version_numbers(ours.version)[:2] != version_numbers(theirs.version)[:2] else None
    )


def _why_too_new(path: Path, limits: Limits) -> str | None:
    model = read_model(path)
    return limits.why_too_new(model.ir_version, model.opsets)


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
