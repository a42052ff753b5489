"""A reduced build from end to end: learn what the models need, build that, and run them in it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from ortbuild.archive.read import models_of, unpack_archive
from ortbuild.checks.result import Check, ep_check, unverified, worst_status
from ortbuild.model.graph import Model
from ortbuild.model.noise import can_seed, random_operators
from ortbuild.pipeline.checked_archive import build_archive
from ortbuild.pipeline.delivery import CONVERTED_MODEL, deliver
from ortbuild.pipeline.kernel_set import of_archive
from ortbuild.pipeline.model_check import refuse_too_new
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.reduce import reference
from ortbuild.pipeline.reduce.compare import ReferenceResults, compare_outputs, run_reference
from ortbuild.pipeline.reduce.config import no_kernel_warning, read_config, undefined_warning
from ortbuild.pipeline.reduce.required_kernels import disable_options, reduction_for
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.kernels import Reduction, RequiredOperator
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.tables import browser_api, ep_rows
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.util.reporter import Reporter, counter
from ortbuild.verify.inputs import user_models, with_model_hashes
from ortbuild.verify.noise import ADVICE
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.suite import checks_for
from ortbuild.verify.values import LEVELS, ProfilingRunner

# Loading a large model four ways takes longer than any standard check.
_TIMEOUT_SECONDS = 600.0


class _Trial(NamedTuple):
    expected: ReferenceResults
    shipped: Path
    seeded: Path


def build_reduced(
    plan: Plan, selection: Selection, options: BuildOptions, host: BuildHost, cache: Cache, reporter: Reporter
) -> BuildResult:
    configs = {file: read_config(file) for file in plan.ops_configs}
    for warning in filter(None, starmap(undefined_warning, configs.items())):
        reporter.note(warning)
    configured = [operator for required in configs.values() for operator in required]
    result = _build(plan, configured, selection, options, host, cache, reporter)
    if configs:
        try:
            built = [kernel for each in of_archive(result.archive).kernels.values() for kernel in each]
        except InputError as error:
            reporter.note(f"Warning: the config's operators were not looked up. {error}")
            return result
        for warning in filter(None, (no_kernel_warning(*each, built) for each in configs.items())):
            reporter.note(warning)
    return result


def _build(
    plan: Plan,
    configured: Sequence[RequiredOperator],
    selection: Selection,
    options: BuildOptions,
    host: BuildHost,
    cache: Cache,
    reporter: Reporter,
) -> BuildResult:
    given = user_models(plan.models, options.inputs, resolve=True)
    models = [each.model for each in given]
    if not models:
        plan = _with_reduction(plan, reduction_for(plan, [], [], configured), {})
        return build_archive(plan, options, host, cache, reporter)
    # A missing SDK must not wait for the full runtime to be built.
    check_readiness(
        plan, host, cache, options.toolchain, options.sdks, offline=bool(options.bundle)
    ).require()
    is_minimal, is_native = "minimal" in plan.features, reference.targets_host(plan, host)
    # A CPU level changes the rounding, as with fused multiply-adds.
    same_code = is_native and not plan.cpu_level
    levels = [reference.level_for_conversion(plan)] if is_minimal else list(LEVELS)
    full_plan = reference.reference_plan(plan, selection, host)
    refuse_too_new(models, full_plan, cache, reporter, options.bundle)
    for model in models:
        _note_noise(model, reporter, same_generator=is_native and plan.eps == ("cpu",))

    with cache.scratch(f"models-{os.getpid()}", reporter) as scratch:
        reporter.note("The full runtime for this host comes first, to learn what the models need")
        full_options = reference.reference_options(plan, options, host, scratch)
        full = build_archive(full_plan, full_options, host, cache, reporter)
        record, top = unpack_archive(full.archive, scratch)
        full_runner = Runner(top / record.library, RunOptions(seconds=_TIMEOUT_SECONDS))
        with reporter.step("Optimize and run the models"), full_runner:
            starting = counter(reporter, 2 * len(models) * len(levels))
            runnable, optimized = [], []
            for model, name in zip(models, _converted_names(models), strict=True):
                if is_minimal:
                    starting(f"converting {model.path.name}")
                    runnable.append(reference.convert(full_runner, plan, model, scratch / name))
                    optimized.append(runnable[-1])
                else:
                    runnable.append(model)
                    folder = scratch / "optimized"
                    optimized += reference.optimized_models(full_runner, plan, model, folder, starting)
            trials = []
            for number, (each, shipped) in enumerate(zip(given, runnable, strict=True)):
                expected = run_reference(full_runner, each, levels, scratch / f"seeded-{number}", starting)
                seeded = shipped.path if expected.seeded == each.model.path else expected.seeded
                if is_minimal and seeded != shipped.path:
                    copy, converted_copy = (
                        replace(each.model, path=seeded),
                        seeded.with_name("seeded-copy.ort"),
                    )
                    seeded = reference.convert(full_runner, plan, copy, converted_copy).path
                trials.append(_Trial(expected, shipped.path, seeded))

        def run_models(archive: Path, run_options: RunOptions) -> list[Check]:
            run_options = replace(run_options, seconds=_TIMEOUT_SECONDS)
            with full_runner:  # It starts again only if outputs differ.
                checks = _check_models(
                    archive, trials, run_options, same_code, scratch / "reduced", cache, reporter
                )
            return with_model_hashes(checks, given)

        disabled = disable_options(runnable) if is_minimal and plan.eps == ("cpu",) and not configured else {}
        plan = _with_reduction(plan, reduction_for(plan, models, optimized, configured), disabled)
        result = build_archive(plan, options, host, cache, reporter, run_models)
        folder = models_of(result.archive)
        converted = [new.path for new, model in zip(runnable, models, strict=True) if new is not model]
        return replace(result, models=tuple(deliver(file, folder, CONVERTED_MODEL) for file in converted))


def _note_noise(model: Model, reporter: Reporter, *, same_generator: bool) -> None:
    if not (operators := random_operators(model)):
        return
    if can_seed(model) and same_generator:
        outlook = "Its check compares a copy with fixed seeds"
    elif can_seed(model):
        outlook = f"Its check is unverified if this target draws others from the same seeds. {ADVICE}"
    else:
        outlook = f"They cannot be seeded, so its check is unverified if they reach its outputs. {ADVICE}"
    reporter.note(f"{model.path} draws random numbers ({', '.join(sorted(operators))}). {outlook}")


def _with_reduction(plan: Plan, reduction: Reduction, cmake: Mapping[str, str]) -> Plan:
    slices = tuple(_with_reduction(part, reduction, cmake) for part in plan.slices)
    return replace(plan, reduction=reduction, cmake={**cmake, **plan.cmake}, slices=slices)


def _converted_names(models: Sequence[Model]) -> list[str]:
    """Most models are called model.onnx, so those of one name get the folders that tell them apart."""
    paths = [model.path.absolute().with_suffix(".ort") for model in models]
    paths = [path.relative_to(path.anchor) for path in paths]  # Two drives have no folder in common.

    def name(path: Path) -> str:
        namesakes = [other for other in paths if other.name.lower() == path.name.lower()]
        shared = os.path.commonpath([other.parent for other in namesakes])
        return "-".join(path.relative_to(shared).parts)

    names = list(map(name, paths))
    lowered = [each.lower() for each in names]
    return [f"{at + 1}-{each}" if lowered.count(each.lower()) > 1 else each for at, each in enumerate(names)]


def _check_models(
    archive: Path,
    trials: Sequence[_Trial],
    run_options: RunOptions,
    same_code: bool,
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
            return unverified((each.expected.given.name for each in trials), runner)
        assert isinstance(runner, ProfilingRunner)
        eps = [
            ep
            for ep in record.eps
            if not (record.wasm and browser_api(ep))
            and (ep == "cpu" or ep_rows(record.own_rows)[ep].append)
            and (ep not in record.user_needs or ep in started)
        ]
        checks, starting = [], counter(reporter, len(trials) * len(eps))
        with runner:
            for trial in trials:
                results = []
                for ep in eps:
                    runner.provider = ep
                    starting(f"{trial.shipped.name} on {ep}")
                    results.append(compare_outputs(runner, *trial, same_kernels=same_code and ep == "cpu"))
                detail = "; ".join(check.detail for check in results)
                checks.append(Check(results[0].name, worst_status(results), detail))
        return checks
