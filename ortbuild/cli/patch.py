"""`ortbuild patch`"""

from __future__ import annotations

from dataclasses import asdict

import click

from ortbuild.cli.options import json_option, print_json, selection_options
from ortbuild.cli.progress import make_reporter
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
    """Tell whether each patch applies, is already upstream, or has drifted."""
    plan, verdicts = try_patches(selection, Cache.default(), make_reporter())
    document: dict[str, object] = {"variant": plan.variant, "patches": list(map(asdict, verdicts))}
    if not as_json:
        click.echo("\n".join(map(verdict_line, verdicts)) or "This build has no patches.")
    if drifted := [verdict.problem() for verdict in verdicts if verdict.status == "drifted"]:
        error = BuildError.of(drifted)
        error.document = document
        raise error
    if as_json:
        print_json(document)


def verdict_line(verdict: PatchResult) -> str:
    status = click.style(f"{verdict.status:16}", fg=_COLOURS[verdict.status])
    return f"{status}  {verdict.name} (to {verdict.source}){verdict.detail and ': '}{verdict.detail}"
