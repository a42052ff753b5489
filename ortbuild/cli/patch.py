"""`ortbuild patch`"""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from ortbuild.cli.options import json_option, print_json, selection_options
from ortbuild.cli.progress import make_reporter
from ortbuild.recipe.plan import Selection
from ortbuild.util.errors import BuildError

if TYPE_CHECKING:
    from ortbuild.sources.patching import PatchResult

_COLOURS = {"applies": "green", "already-upstream": "yellow", "drifted": "red"}


@click.group("patch")
def command() -> None:
    """Work with a recipe's patches."""


@command.command()
@selection_options
@json_option
def check(selection: Selection, as_json: bool) -> None:
    """Tell whether each patch applies, is already upstream, or has drifted."""
    from ortbuild.recipe.build_host import BuildHost
    from ortbuild.recipe.resolve import resolve
    from ortbuild.sources.fetch import fetch, lock_plan
    from ortbuild.sources.tree import check_patches, patched_sources
    from ortbuild.util.cache import Cache

    cache, reporter = Cache.default(), make_reporter()
    plan = lock_plan(resolve(selection, BuildHost.current()), cache, reporter)
    verdicts = check_patches(plan, fetch(patched_sources(plan), cache, reporter), reporter)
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
