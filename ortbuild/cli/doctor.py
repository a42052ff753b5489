"""`ortbuild doctor`."""

import shutil
from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.cli.options import json_option, print_json, sdk_option, selection_options, toolchain_option
from ortbuild.cli.plan import plan_document
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.workspace import check_location
from ortbuild.pipeline.host_report import REPORT, write_report
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.toolchains.readiness import Readiness, check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.errors import OrtbuildError


@click.command("doctor")
@selection_options
@toolchain_option
@sdk_option
@click.option(
    "--report",
    is_flag=False,
    flag_value="ortbuild-report.json",
    metavar="[FILE]",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write what a maintainer needs, with no secrets in it. Default: ortbuild-report.json.",
)
@json_option
def command(
    selection: Selection, toolchain: str | None, sdks: tuple[str, ...], report: Path | None, as_json: bool
) -> None:
    """Say whether this host can build a selection, and how to get what is missing.

    \f
    The report is written also when a tool is missing or the recipe is wrong, and nothing is sent anywhere. It
    has the JSON below, `format`, `ortbuild`, `host`, `programs`, `variables`, `plan`, `toolchains`, and under
    `logs` the `errors` and `end` of the last three builds. It leaves out the credentials and query of each
    URL, private keys, and the value of anything whose name marks it as a secret.

    JSON: `variant`, `source_set`, `jobs`, `cache`, `free_bytes`, and `tools`, a list of `{name, status,
    detail, install, code}`. `status` is `found`, `missing` or `optional`.
    """
    if report:
        REPORT.check_replaceable(report)
    print_recipe_line(selection.recipe, err=as_json)
    host, cache = BuildHost.current(), Cache.default()
    existing = next(folder for folder in (cache.root, *cache.root.parents) if folder.exists())
    free, jobs = shutil.disk_usage(existing).free, default_jobs()
    document: dict[str, object] = {"jobs": jobs, "cache": str(cache.root), "free_bytes": free}
    plan, readiness, failure = None, Readiness((), ()), None
    try:
        plan = resolve(selection, host)
        document |= {"variant": plan.variant, "source_set": plan.source_set}
        check_location(cache.root, host)
        readiness = check_readiness(plan, host, cache, toolchain, sdks)
        document["tools"] = [asdict(finding) for finding in readiness.findings]
        if not as_json:
            _print_findings(plan, readiness, cache, free, jobs)
        readiness.require()
    except OrtbuildError as error:
        failure = error
    if report:
        errors = [asdict(problem) for problem in failure.problems] if failure else []
        findings = document | {"errors": errors, "plan": plan and plan_document(plan)}
        write_report(report, findings, readiness.tools, host, cache)
        document["report"] = str(report)
        click.echo(f"Wrote {report}", err=True)
    if failure:
        failure.document = document
        raise failure
    if as_json:
        print_json(document)
    else:
        click.echo("\nThis host can build it.")


def _print_findings(plan: Plan, readiness: Readiness, cache: Cache, free: int, jobs: int) -> None:
    click.echo(f"{plan.variant} of {plan.recipe}, from the {plan.source_set} sources, {jobs} jobs")
    click.echo(f"The cache is {cache.root}, with {free / 1e9:.0f} GB free\n")
    for finding in readiness.findings:
        advice = finding.install if finding.status == "optional" else ""
        click.echo(f"{finding.status:<10}{finding.name}: {finding.detail} {advice}".rstrip())
