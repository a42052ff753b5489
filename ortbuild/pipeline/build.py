"""Build one variant, or many: the archive, then its budgets and its entry in a manifest."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ortbuild.archive.read import profile_of
from ortbuild.checks.result import Check
from ortbuild.pipeline.checked_archive import build_archive
from ortbuild.pipeline.delivery import PROFILE
from ortbuild.pipeline.options import BuildOptions, BuildResult
from ortbuild.pipeline.shared_builds import open_shared_cache
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.model import Variant
from ortbuild.recipe.packages import package_plan
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.profile import read_profile
from ortbuild.recipe.resolve import resolve_recipe
from ortbuild.recipe.variants import in_sharing_order, matching
from ortbuild.sources.bundle import require_bundle
from ortbuild.sources.releases import pinned_plan, pinned_recipe
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError, OrtbuildError, from_os_error
from ortbuild.util.reporter import Reporter
from ortbuild.verify.options import RunOptions


@dataclass(frozen=True)
class VariantOutcome:
    name: str
    seconds: float
    result: BuildResult | OrtbuildError


def build(selection: Selection, options: BuildOptions, reporter: Reporter) -> BuildResult:
    _check_options(options, reporter)
    return _build_plan(pinned_plan(selection, reporter, options.bundle), selection, options, reporter)


def import_package(
    recipe: str | None, variant: Variant, options: BuildOptions, reporter: Reporter
) -> BuildResult:
    return _build_plan(
        package_plan(load_recipe(recipe), variant, BuildHost.current()), Selection(), options, reporter
    )


def build_variants(selection: Selection, options: BuildOptions, reporter: Reporter) -> list[VariantOutcome]:
    """Build each variant that matches the selection's pattern. One that fails does not stop the rest."""
    _check_options(options, reporter)
    if options.against or options.inputs:
        raise _usage("--against and --inputs are for one variant.")
    recipe = pinned_recipe(selection, reporter, options.bundle)
    plans, outcomes = {}, []

    def failure(name: str, error: OrtbuildError | OSError) -> OrtbuildError:
        error = from_os_error(error) if isinstance(error, OSError) else error
        reporter.note(f"{name} failed: {str(error).splitlines()[0]}")
        return error

    for name in matching(recipe, [selection.variant or "*"]):
        try:
            plans[name] = resolve_recipe(recipe, replace(selection, variant=name), BuildHost.current())
        except OrtbuildError as error:
            outcomes.append(VariantOutcome(name, 0.0, failure(name, error)))
    for number, name in enumerate(in_sharing_order(plans), 1):
        reporter.note(f"Variant {number} of {len(plans)}: {name}")
        started = time.monotonic()
        result: BuildResult | OrtbuildError
        try:
            result = _build_plan(plans[name], replace(selection, variant=name), options, reporter)
        except (OrtbuildError, OSError) as error:
            result = failure(name, error)
        outcomes.append(VariantOutcome(name, round(time.monotonic() - started, 2), result))
    return outcomes


def _check_options(options: BuildOptions, reporter: Reporter) -> None:
    if not options.against and any(budget.growth for budget in options.budgets):
        raise _usage("A budget for growth needs --against.")
    if options.write_cache and not options.shared_cache:
        raise _usage("--write-cache needs --shared-cache.")
    if options.bundle:
        require_bundle(options.bundle)
    open_shared_cache(options, reporter)


def _build_plan(plan: Plan, selection: Selection, options: BuildOptions, reporter: Reporter) -> BuildResult:
    """What needs numpy or onnx is imported only if asked for, so that an unchanged build need not wait."""
    host, cache, budget_check = BuildHost.current(), Cache.default(), None
    if offer := options.offer:
        from ortbuild.release.add import check_request  # It imports numpy.

        # A package may turn out to be a plugin, which has no API for the host.
        api_version = None if plan.imports or plan.plugin_target else plan.api_version
        check_request(offer.manifest, offer.host, offer.versions, offer.api, api_version, plan.snapshot)
    if options.inputs and not plan.all_models:
        raise _usage("--inputs needs --model or --optimize-for.")
    if budgets := (*plan.budgets, *options.budgets):
        from ortbuild.pipeline.budgets import BudgetCheck

        budget_check = BudgetCheck(budgets, options.against, plan.own_rows)

    def build_final(plan: Plan) -> BuildResult:
        if plan.imports:
            from ortbuild.pipeline.importing.run import import_archive

            return import_archive(plan, options, cache, reporter)
        if plan.plugin_target:
            return _build_plugin(plan, options, host, cache, reporter)
        if not (plan.models or plan.ops_configs):
            return build_archive(plan, options, host, cache, reporter)
        from ortbuild.pipeline.reduce.build import build_reduced

        return build_reduced(plan, selection, options, host, cache, reporter)

    if plan.optimize_for:
        from ortbuild.pipeline.train import trained_profile

        with trained_profile(plan, selection, options, host, cache, reporter) as file:
            result = build_final(_with_profile(plan, file, reporter))
            PROFILE.write(saved := profile_of(result.archive), file.read_bytes())
        result = replace(result, profile=saved)
    else:
        plan = _with_profile(plan, plan.profile_file, reporter) if plan.profile_file else plan
        result = build_final(plan)
    if budget_check:
        result = budget_check.apply(result)
    if offer:
        from ortbuild.release.add import add_archives

        add_archives(offer.manifest, [result.archive], offer.host, offer.versions, offer.api)
    return result


def _build_plugin(
    plan: Plan, options: BuildOptions, host: BuildHost, cache: Cache, reporter: Reporter
) -> BuildResult:
    from ortbuild.pipeline.importing.run import runtime_for_plugin
    from ortbuild.verify.suite import verify_archive

    with runtime_for_plugin(plan, options, cache, reporter) as runtime:

        def in_runtime(archive: Path, run: RunOptions) -> Sequence[Check]:
            return verify_archive(archive, cache, reporter, replace(run, runtime=runtime))

        return build_archive(plan, options, host, cache, reporter, in_runtime if runtime else None)


def _with_profile(plan: Plan, file: Path, reporter: Reporter) -> Plan:
    profile = read_profile(file)
    if profile.version != plan.version:
        reporter.note(
            f"{file} is a profile of {profile.version}, so it fits only what {plan.version} has not changed"
        )
    return replace(
        plan, profile=profile, slices=tuple(replace(part, profile=profile) for part in plan.slices)
    )


def _usage(message: str) -> InputError:
    return InputError("usage", message, "See `ortbuild build --help`.")
