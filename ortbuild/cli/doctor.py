"""`ortbuild doctor`."""

import shutil
from dataclasses import asdict

import click

from ortbuild.cli.options import json_option, print_json, sdk_option, selection_options, toolchain_option
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.compile.jobs import default_jobs
from ortbuild.compile.workspace import check_location
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.errors import MissingTool


@click.command("doctor")
@selection_options
@toolchain_option
@sdk_option
@json_option
def command(selection: Selection, toolchain: str | None, sdks: tuple[str, ...], as_json: bool) -> None:
    """Say whether this host can build a selection, and how to get what is missing."""
    print_recipe_line(selection.recipe, err=as_json)
    host, cache = BuildHost.current(), Cache.default()
    plan = resolve(selection, host)
    check_location(cache.root)
    readiness = check_readiness(plan, host, cache, toolchain, sdks)
    existing = next(folder for folder in (cache.root, *cache.root.parents) if folder.exists())
    free, jobs = shutil.disk_usage(existing).free, default_jobs()
    document: dict[str, object] = {
        "variant": plan.variant,
        "source_set": plan.source_set,
        "jobs": jobs,
        "cache": str(cache.root),
        "free_bytes": free,
        "tools": [asdict(finding) for finding in readiness.findings],
    }
    if not as_json:
        click.echo(f"{plan.variant} of {plan.recipe}, from the {plan.source_set} sources, {jobs} jobs")
        click.echo(f"The cache is {cache.root}, with {free / 1e9:.0f} GB free\n")
        for finding in readiness.findings:
            advice = finding.install if finding.status == "optional" else ""
            click.echo(f"{finding.status:<10}{finding.name}: {finding.detail} {advice}".rstrip())
    try:
        readiness.require()
    except MissingTool as error:
        error.document = document
        raise
    if as_json:
        print_json(document)
    else:
        click.echo("\nThis host can build it.")
