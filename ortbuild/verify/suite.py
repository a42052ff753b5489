"""All checks of one archive, in order."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from ortbuild.archive.read import read_record, unpack_archive
from ortbuild.archive.record import Record
from ortbuild.audit.consumers import check_consumer, read_consumer
from ortbuild.audit.run import audit_build
from ortbuild.checks.result import (
    NOT_EMULATED,
    ORT_FORMAT_ONLY,
    PROCESSOR,
    Check,
    unverified,
    why_no_builtin_models,
)
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify import native
from ortbuild.verify.contents import check_contents
from ortbuild.verify.launch import check_options, open_runner
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import COARSE, ModelRunner, ProfilingRunner, Tolerance

if TYPE_CHECKING:
    from ortbuild.verify.inputs import UserModel


class StandardChecks(Protocol):
    """The checks that every archive of one kind gets."""

    def check_names(self, record: Record, options: RunOptions, /) -> tuple[str, ...]: ...
    def check_standard(
        self, record: Record, top: Path, options: RunOptions, cache: Cache, reporter: Reporter, /
    ) -> tuple[list[Check], ModelRunner | str]: ...


def verify_archive(
    archive: Path,
    cache: Cache,
    reporter: Reporter,
    options: RunOptions = RunOptions(),  # noqa: B008
    *,
    models: Sequence[Path] = (),
    inputs: Sequence[Path] = (),
    consumers: Sequence[Path] = (),
    conformance: bool = False,
    reference: Path | None = None,
    tolerance: Tolerance | None = None,
) -> tuple[Check, ...]:
    """Every requested check, whether or not it could run."""
    record = read_record(archive)
    check_options(record, options, archive)
    options = replace(options, ep=record.eps[0]) if record.is_plugin else options
    given = []
    if models:
        from ortbuild.verify.inputs import user_models, with_model_hashes  # It imports onnx.

        given = user_models(models, inputs)
    linked = {str(file): read_consumer(file) for file in consumers}
    standard = checks_for(record)
    tolerance = tolerance or (COARSE if options.ep in record.user_needs else Tolerance())
    extras = [*(model.name for model in given), *(["conformance"] if conformance else [])]
    names = [*standard.check_names(record, options), *extras]
    with cache.scratch(f"verify-{record.id[:12]}", reporter) as scratch, ExitStack() as stack:
        reference_runner = None
        if reference:
            opened = open_runner(
                reference, scratch / "reference", replace(options, ep="cpu", runtime=None), cache
            )
            reference_runner = stack.enter_context(opened)
        with reporter.step("Verify the archive"):
            top = unpack_archive(archive, scratch)[1]
            file_checks = [check_contents(record, top)]
            checks: list[Check] = []
            runner: ModelRunner | str = "the contents are not what the record says"
            if file_checks[0].status != "failed":
                file_checks += audit_build(record, top)
                file_checks += [check_consumer(*each, record, top) for each in linked.items()]
                checks, runner = standard.check_standard(record, top, options, cache, reporter)
        if isinstance(runner, str):
            done = {check.name for check in checks}
            checks += unverified((name for name in names if name not in done), runner)
        else:
            with runner:
                baseline = reference_runner
                if extras and not baseline and isinstance(runner, Runner) and runner.provider != "cpu":
                    baseline = stack.enter_context(runner.cpu_runner())
                checks += [
                    _check_user_model(record, model, runner, baseline, tolerance, options.ep, reporter)
                    for model in given
                ]
                if conformance and (skip := why_no_builtin_models(record.features)):
                    checks += unverified(["conformance"], *skip)
                elif conformance:
                    from ortbuild.verify.conformance import check_conformance  # It imports onnx.

                    # An import names no source to take the cases from.
                    sourced = None if record.imported else record
                    check = check_conformance(sourced, runner, baseline, cache, reporter, scratch)
                    checks.append(_note_fallback(check, runner, options.ep))
    by_name = {check.name: check for check in (with_model_hashes(checks, given) if models else checks)}
    # A run on the oldest processor shows more than the audit, unless that has found a fault.
    rows = {check.name: check for check in file_checks}
    if PROCESSOR in by_name and (PROCESSOR not in rows or rows[PROCESSOR].reason == NOT_EMULATED):
        rows[PROCESSOR] = by_name[PROCESSOR]
    return (*rows.values(), *(by_name[name] for name in names))


def checks_for(record: Record) -> StandardChecks:
    if not record.wasm and not record.is_plugin:
        return native
    # These import `onnx`, which takes longer than all the native checks.
    from ortbuild.verify import plugin
    from ortbuild.verify.web import standard

    return plugin if record.is_plugin else standard


def _note_fallback(check: Check, runner: ModelRunner, ep: str) -> Check:
    if isinstance(runner, ProfilingRunner) and runner.provider != ep:
        return replace(check, detail=f"{check.detail}; on the CPU, and not on {ep}")
    return check


def _check_user_model(
    record: Record,
    model: "UserModel",
    runner: ModelRunner,
    baseline: ModelRunner | None,
    tolerance: Tolerance,
    ep: str,
    reporter: Reporter,
) -> Check:
    # These import onnx.
    from ortbuild.verify.models import check_model, first_sample
    from ortbuild.verify.providers import check_placement

    path = model.model.path
    if "minimal" in record.features and model.model.format != "ort":
        return unverified([model.name], *ORT_FORMAT_ONLY)[0]
    with reporter.step(f"Run {path}"):
        same_build = (
            isinstance(baseline, Runner) and isinstance(runner, Runner) and baseline.library == runner.library
        )
        check = check_model(model, runner, baseline, tolerance, "the CPU" if same_build else "the reference")
        if check.status != "passed" or not isinstance(runner, ProfilingRunner) or ep == "cpu":
            return check
        if runner.provider != ep:
            return _note_fallback(check, runner, ep)
        with runner.open(path) as session:
            inputs = model.inputs[0] if model.inputs else replace(first_sample(path, session), expected=None)
        placed = check_placement(check.name, record, runner, path, inputs)
        return replace(placed, detail=f"{check.detail}; {placed.detail}")
