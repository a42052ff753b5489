"""`ortbuild patch`"""

from dataclasses import asdict

import click

from ortbuild.cli.options import json_option, print_json, selection_options
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.pipeline.fetch import try_patches
from ortbuild.recipe.plan import Selection
from ortbuild.sources.patching import PatchResult
from ortbuild.util.cache import Cache
from ortbuild.util.errors import BuildError

_COLOURS = {"applies": "green", "already-upstream": "yellow", "drifted": "red"}


@click.group("patch")
def command() -> None:
    """Work with a recipe's patches."""


@command.command()
@selection_options
@json_option
def check(selection: Selection, as_json: bool) -> None:
    """Say whether each patch applies, is upstream or has drifted.

    \f
    It exits 5 if a build would stop. Later patches are tried without a drifted one, so one that builds on it
    drifts too. So does one that has gone upstream, if those lines have changed again.

    JSON: `variant`, and `patches`, a list of `{name, source, upstream, kind, status, fuzz, file, hunk,
    detail}`. `status` is `applies`, `already-upstream` or `drifted`.
    """
    print_recipe_line(selection.recipe, err=as_json)
    plan, results = try_patches(selection, Cache.default(), make_reporter())
    document: dict[str, object] = {"variant": plan.variant, "patches": list(map(asdict, results))}
    if not as_json:
        click.echo("\n".join(map(result_line, results)) or "This build has no patches.")
    if drifted := [result.problem() for result in results if result.stops(plan)]:
        raise BuildError.of(drifted, document)
    if as_json:
        print_json(document)


def result_line(result: PatchResult) -> str:
    status = click.style(f"{result.status:16}", fg=_COLOURS[result.status])
    kind = "an optimization, " if result.kind == "optimization" else ""
    return f"{status}  {result.name} ({kind}to {result.source}){result.detail and ': '}{result.detail}"
