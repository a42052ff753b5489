"""`ortbuild build`."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import click

from ortbuild.cli.checks import print_checks
from ortbuild.cli.options import (
    FILE,
    against_option,
    budget_option,
    json_option,
    print_json,
    sdk_option,
    selection_options,
    toolchain_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.pipeline.build import BuildOptions, BuildResult, build
from ortbuild.recipe.budget import Budget
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.recipe.variants import is_pattern
from ortbuild.stores.shared import SharedCache
from ortbuild.stores.store import open_store
from ortbuild.util.cache import Cache
from ortbuild.util.errors import CheckFailed


@click.command("build")
@selection_options
@click.option("--all", "everything", is_flag=True, help="Every variant of the recipe, as --variant '*' does.")
@toolchain_option
@sdk_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="dist",
    show_default=True,
    help="Where the archives go.",
)
@click.option("--jobs", "-j", type=click.IntRange(1, 4096), help="Default: by cores and free memory.")
@click.option(
    "--unity/--no-unity", default=True, help="Without it, each file is compiled alone, as upstream does."
)
@click.option(
    "--bundle",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Take the sources from this file, which `fetch --bundle` wrote.",
)
@click.option(
    "--shared-cache",
    envvar="ORTBUILD_SHARED_CACHE",
    show_envvar=True,
    metavar="DIR|s3://…|https://…",
    help="Take finished archives and compiled objects from there.",
)
@click.option(
    "--write-cache", is_flag=True, envvar="ORTBUILD_WRITE_CACHE", show_envvar=True, help="Add to it too."
)
@click.option(
    "--inputs",
    type=FILE,
    multiple=True,
    metavar="FILE.npz",
    help="With --model: arrays to run, for each model whose inputs have their names.",
)
@budget_option
@against_option
@click.option("--sign/--no-sign", default=True, help="Whether to run the recipe's signing command.")
@click.option("--keep-work", is_flag=True, help="Keep the work folder in the cache after a success.")
@click.option(
    "--manifest", type=click.Path(dir_okay=False, path_type=Path), help="Add the build to this manifest."
)
@click.option("--host", "application", metavar="NAME", help="With --manifest: the application that loads it.")
@click.option("--versions", metavar="RANGE", help="With --manifest: its releases, such as '>=140,<143'.")
@click.option("--api", type=click.IntRange(1), help="With --manifest: the API version that they ask for.")
@json_option
def command(
    selection: Selection,
    everything: bool,
    toolchain: str | None,
    sdks: tuple[str, ...],
    out: Path,
    jobs: int | None,
    unity: bool,
    bundle: Path | None,
    shared_cache: str | None,
    write_cache: bool,
    inputs: tuple[Path, ...],
    budgets: tuple[Budget, ...],
    against: Path | None,
    sign: bool,
    keep_work: bool,
    manifest: Path | None,
    application: str | None,
    versions: str | None,
    api: int | None,
    as_json: bool,
) -> None:
    """Fetch, patch, compile, pack and verify ONNX Runtime."""
    started = time.monotonic()
    entry = (manifest, application, versions) if manifest and application and versions else None
    if not entry and (manifest or application or versions or api):
        raise click.UsageError("--manifest, --host and --versions go together.")
    if not against and any(budget.growth for budget in budgets):
        raise click.UsageError("A budget for growth needs --against.")
    if write_cache and not shared_cache:
        raise click.UsageError("--write-cache needs --shared-cache.")
    host, reporter = BuildHost.current(), make_reporter()
    options = BuildOptions(
        out, toolchain, sdks, jobs, unity=unity, bundle=bundle, keep_work=keep_work, sign=sign
    )
    store = open_store(shared_cache, patient=False) if shared_cache else None

    def make(selection: Selection, plan: Plan) -> BuildResult:
        if entry:
            from ortbuild.release.add import add_archives, check_request

            check_request(*entry, api, plan.api_version, plan.snapshot)
        if inputs and not plan.models:
            raise click.UsageError("--inputs needs --model.")
        hold = _budget_holder((*plan.budgets, *budgets), against)
        cache = replace(
            Cache.default(), shared=SharedCache(store, reporter, writes=write_cache) if store else None
        )
        if plan.models or plan.ops_configs:
            from ortbuild.pipeline.reduce.build import build_reduced

            result = hold(build_reduced(plan, selection, inputs, options, host, cache, reporter))
        else:
            result = hold(build(plan, options, host, cache, reporter))
        if entry:
            add_archives(entry[0], [result.archive], entry[1], entry[2], api)
        return result

    if everything or is_pattern(selection.variant or ""):
        from ortbuild.cli.build_many import build_many

        if everything and selection.variant:
            raise click.UsageError("Give --all or --variant, not both.")
        if against or inputs:
            raise click.UsageError("--against and --inputs are for one variant.")
        build_many(selection, host, make, reporter, as_json=as_json)
        return
    result = make(selection, resolve(selection, host))
    seconds = round(time.monotonic() - started, 2)
    if as_json:
        print_json(asdict(result) | {"seconds": seconds, "manifest": manifest})
        return
    print_checks(result.checks)
    how = "from the cache" if result.cached else f"built in {seconds:.0f} s"
    click.echo(f"\n{result.archive} ({result.archive.stat().st_size / 1e6:.2f} MB, {how})")
    for model in result.models:
        click.echo(model)
    if entry:
        click.echo(f"{manifest} offers it to {application} {versions}")


def _budget_holder(budgets: Sequence[Budget], against: Path | None) -> Callable[[BuildResult], BuildResult]:
    """It reads the earlier build now, so that a bad one is found before the compile."""
    if not budgets:
        return lambda result: result
    from ortbuild.size.budget import check_budget, over_budget, require_known
    from ortbuild.size.report import compare, measure

    require_known(budgets)
    earlier = measure(against) if against else None

    def hold(result: BuildResult) -> BuildResult:
        report = measure(result.archive)
        change = compare(report, earlier) if earlier else None
        checks = [check_budget(budget, report, earlier, change) for budget in budgets]
        result = replace(result, checks=(*result.checks, *checks))
        if problems := over_budget(checks):
            failure = CheckFailed.of(problems)
            failure.document = json.loads(json.dumps(asdict(result), default=str))
            raise failure
        return result

    return hold
