"""A reduced build from end to end: learn what the models need, build that, and run them in it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ortbuild.archive.read import models_of, unpack_archive
from ortbuild.checks.result import Check, ep_check, model_check, unverified, worst_status
from ortbuild.model.graph import Model
from ortbuild.model.read import read_model
from ortbuild.pipeline.checked_archive import CONVERTED_MODEL, build_archive, deliver
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.reduce import reference
from ortbuild.pipeline.reduce.compare import ReferenceResults, compare_outputs, run_reference
from ortbuild.pipeline.reduce.config import read_config
from ortbuild.pipeline.reduce.inputs import read_inputs
from ortbuild.pipeline.reduce.required_kernels import disable_options, reduction_for
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.kernels import Reduction
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.tables import browser_api, ep_rows
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.suite import checks_for
from ortbuild.verify.values import LEVELS, ProfilingRunner

# Loading a large model four ways takes longer than any standard check.
_TIMEOUT_SECONDS = 600.0


def build_reduced(
    plan: Plan, selection: Selection, options: BuildOptions, host: BuildHost, cache: Cache, reporter: Reporter
) -> BuildResult:
    configured = [operator for file in plan.ops_configs for operator in read_config(file)]
    models = [read_model(path, resolve=True) for path in plan.models]
    inputs = read_inputs(options.inputs, models)
    if not models:
        plan = _with_reduction(plan, reduction_for(plan, [], [], configured), {})
        return build_archive(plan, options, host, cache, reporter)
    # A missing SDK must not wait for the full runtime to be built.
    check_readiness(
        plan, host, cache, options.toolchain, options.sdks, offline=bool(options.bundle)
    ).require()
    is_minimal, is_native = "minimal" in plan.features, reference.targets_host(plan, host)
    levels = [reference.level_for_conversion(plan)] if is_minimal else list(LEVELS)

    with cache.scratch(f"models-{os.getpid()}", reporter) as scratch:
        reporter.note("The full runtime for this host comes first, to learn what the models need")
        full_options = replace(options, out=scratch, sign=False)
        if not is_native:
            full_options = replace(full_options, toolchain=None, sdks=())
        full_plan = reference.reference_plan(plan, selection, host)
        full = build_archive(full_plan, full_options, host, cache, reporter)
        record, top = unpack_archive(full.archive, scratch)
        with (
            reporter.step("Optimize and run the models"),
            Runner(top / record.library, RunOptions(seconds=_TIMEOUT_SECONDS)) as runner,
        ):
            if is_minimal:
                names = zip(models, _converted_names(models), strict=True)
                optimized = runnable = [
                    reference.convert(runner, plan, model, scratch / n) for model, n in names
                ]
            else:
                runnable, optimized = models, []
                for model in models:
                    optimized += reference.optimized_models(runner, plan, model, scratch / "optimized")
            references = [run_reference(runner, model, inputs[model.path], levels) for model in models]

        def run_models(archive: Path, run_options: RunOptions) -> list[Check]:
            run_options = replace(run_options, seconds=_TIMEOUT_SECONDS)
            return _check_models(
                archive, references, runnable, run_options, is_native, scratch / "reduced", cache, reporter
            )

        disabled = disable_options(runnable) if is_minimal and plan.eps == ("cpu",) and not configured else {}
        plan = _with_reduction(plan, reduction_for(plan, models, optimized, configured), disabled)
        result = build_archive(plan, options, host, cache, reporter, run_models)
        folder = models_of(result.archive)
        converted = [new.path for new, model in zip(runnable, models, strict=True) if new is not model]
        return replace(result, models=tuple(deliver(file, folder, CONVERTED_MODEL) for file in converted))


def _with_reduction(plan: Plan, reduction: Reduction, cmake: Mapping[str, str]) -> Plan:
    slices = tuple(_with_reduction(part, reduction, cmake) for part in plan.slices)
    return replace(plan, reduction=reduction, cmake={**cmake, **plan.cmake}, slices=slices)


def _converted_names(models: Sequence[Model]) -> list[str]:
    """Most models are called model.onnx, so those of one name get the folders that tell them apart."""
    paths = [model.path.absolute().with_suffix(".ort") for model in models]

    def name(path: Path) -> str:
        namesakes = [other for other in paths if other.name.lower() == path.name.lower()]
        shared = os.path.commonpath([other.parent for other in namesakes])
        return "-".join(path.relative_to(shared).parts)

    names = list(map(name, paths))
    lowered = [each.lower() for each in names]
    return [f"{at + 1}-{each}" if lowered.count(each.lower()) > 1 else each for at, each in enumerate(names)]


def _check_models(
    archive: Path,
    references: Sequence[ReferenceResults],
    runnable: Sequence[Model],
    run_options: RunOptions,
    is_native: bool,
    scratch: Path,
    cache: Cache,
    reporter: Reporter,
) -> list[Check]:
    with reporter.step("Run the models in the reduced build"):
        record, top = unpack_archive(archive, scratch)
        standard, runner = checks_for(record).check_standard(record, top, run_options, cache, reporter)
        passed = {check.name for check in standard if check.status == "passed"}
        started = [ep for ep in record.eps if ep_check(ep) in passed]
        if isinstance(runner, str):
            return unverified((model_check(each.model.path) for each in references), runner)
        assert isinstance(runner, ProfilingRunner)
        eps = [
            ep
            for ep in record.eps
            if not (record.wasm and browser_api(ep))
            and (ep == "cpu" or ep_rows(record.own_rows)[ep].append)
            and (ep not in record.user_needs or ep in started)
        ]
        checks = []
        with runner:
            for expected, model in zip(references, runnable, strict=True):
                results = []
                for ep in eps:
                    runner.provider = ep
                    results.append(
                        compare_outputs(runner, expected, model, same_kernels=is_native and ep == "cpu")
                    )
                detail = "; ".join(check.detail for check in results)
                checks.append(Check(results[0].name, worst_status(results), detail))
        return checks
