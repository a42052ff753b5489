"""A reduced build from end to end: learn what the models need, build that, and run them in it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.read import models_of, unpack_archive
from ortbuild.checks.result import Check, ep_check, model_check, unverified
from ortbuild.model.graph import Model
from ortbuild.model.read import read_model
from ortbuild.pipeline.checked_archive import build_archive, deliver
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.reduce import reference
from ortbuild.pipeline.reduce.compare import Answers, ask_reference, prove
from ortbuild.pipeline.reduce.config import read_config
from ortbuild.pipeline.reduce.inputs import read_inputs
from ortbuild.pipeline.reduce.required_kernels import options_for, reduction_for
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.kernels import Reduction
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.tables import tables
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify.launch import native_runner
from ortbuild.verify.options import RunOptions
from ortbuild.verify.suite import standard_for
from ortbuild.verify.values import LEVELS, PlacingRunner

# Loading a large model four ways takes longer than any standard check.
_SECONDS = 600.0


def build_reduced(
    plan: Plan,
    selection: Selection,
    options: BuildOptions,
    host: BuildHost,
    cache: Cache,
    reporter: Reporter,
) -> BuildResult:
    configured = [wanted for file in plan.ops_configs for wanted in read_config(file)]
    models = [read_model(path, resolve=True) for path in plan.models]
    given = read_inputs(options.inputs, models)
    if not models:
        return build_archive(
            _reduced(plan, reduction_for(plan, [], [], configured), {}), options, host, cache, reporter
        )
    # A missing SDK must not wait for the full runtime to be built.
    check_readiness(
        plan, host, cache, options.toolchain, options.sdks, offline=bool(options.bundle)
    ).require()
    is_minimal, is_own = "minimal" in plan.features, reference.is_own_platform(plan, host)
    levels = [reference.level_for_conversion(plan)] if is_minimal else list(LEVELS)

    with cache.scratch(f"models-{os.getpid()}", reporter) as scratch:
        reporter.note("The full runtime for this host comes first, to learn what the models need")
        own = replace(options, out=scratch, sign=False)
        own = own if is_own else replace(own, toolchain=None, sdks=())
        full = build_archive(reference.reference_plan(plan, selection, host), own, host, cache, reporter)
        record, top = unpack_archive(full.archive, scratch)
        with (
            reporter.step("Optimize and run the models"),
            native_runner(top / record.library, RunOptions(seconds=_SECONDS)) as runner,
        ):
            if is_minimal:
                forms = runs = []
                for model, name in zip(models, _converted_names(models), strict=True):
                    if model.format == "onnx":
                        reference.convert(runner, plan, model.path, scratch / name)
                    runs.append(read_model(scratch / name) if model.format == "onnx" else model)
            else:
                runs = models
                forms = [
                    form
                    for model in models
                    for form in reference.optimized_forms(runner, plan, model, scratch / "optimized")
                ]
            answers = [ask_reference(runner, model, given[model.path], levels) for model in models]

        def run_models(archive: Path, run_options: RunOptions) -> list[Check]:
            run_options = replace(run_options, seconds=_SECONDS)
            return _prove_all(
                archive, answers, runs, run_options, is_own, scratch / "reduced", cache, reporter
            )

        unneeded = options_for(runs) if is_minimal and plan.eps == ("cpu",) and not configured else {}
        plan = _reduced(plan, reduction_for(plan, models, forms, configured), unneeded)
        result = build_archive(plan, options, host, cache, reporter, run_models)
        folder = models_of(result.archive)
        converted = [run.path for run, model in zip(runs, models, strict=True) if run is not model]
        return replace(result, models=tuple(deliver(file, folder) for file in converted))


def _reduced(plan: Plan, reduction: Reduction, cmake: Mapping[str, str]) -> Plan:
    slices = tuple(_reduced(part, reduction, cmake) for part in plan.slices)
    return replace(plan, reduction=reduction, cmake={**cmake, **plan.cmake}, slices=slices)


def _converted_names(models: Sequence[Model]) -> list[str]:
    """Most models are called model.onnx, so those of one name get the folders that tell them apart."""
    paths = [model.path.absolute().with_suffix(".ort") for model in models]

    def name(path: Path) -> str:
        namesakes = [other for other in paths if other.name.lower() == path.name.lower()]
        shared = os.path.commonpath([other.parent for other in namesakes])
        return "-".join(path.relative_to(shared).parts)

    names = list(map(name, paths))
    taken = [each.lower() for each in names]
    return [f"{at + 1}-{each}" if taken.count(each.lower()) > 1 else each for at, each in enumerate(names)]


def _prove_all(
    archive: Path,
    answers: Sequence[Answers],
    runs: Sequence[Model],
    run_options: RunOptions,
    is_own: bool,
    scratch: Path,
    cache: Cache,
    reporter: Reporter,
) -> list[Check]:
    with reporter.step("Run the models in the reduced build"):
        record, top = unpack_archive(archive, scratch)
        standard, ours = standard_for(record).check_standard(record, top, run_options, cache, reporter)
        passed = {check.name for check in standard if check.status == "passed"}
        started = [ep for ep in record.eps if ep_check(ep) in passed]
        if isinstance(ours, str):
            return unverified((model_check(each.model.path) for each in answers), ours)
        assert isinstance(ours, PlacingRunner)
        checks = []
        with ours:
            for answer, run in zip(answers, runs, strict=True):
                each = []
                for ep in record.eps:
                    if not tables().eps[ep].browser and (ep not in record.user_needs or ep in started):
                        ours.provider = ep
                        each.append(prove(ours, answer, run, same_kernels=is_own and ep == "cpu"))
                worst = min((check.status for check in each), key=("failed", "unverified", "passed").index)
                checks.append(Check(each[0].name, worst, "; ".join(check.detail for check in each)))
        return checks
