"""`ortbuild init`."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from ortbuild.ci.starter import init_project
from ortbuild.cli.options import json_option, print_json
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.tables import printable
from ortbuild.recipe.build_py import FlagOutcome
from ortbuild.recipe.project import PROJECT_RECIPE

_HEADINGS = {
    "translated": "Translated",
    "default": "ortbuild's default, or without effect",
    "not-honoured": "Not honoured",
}


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), default=".")
@click.option(
    "--ci",
    "system",
    type=click.Choice(["github", "taskcluster"], case_sensitive=False),
    help="Set it up too.",
)
@click.option(
    "--recipe",
    "extends",
    metavar="NAME",
    help="The release or shipped recipe to start from. Default: latest.",
)
@click.option(
    "--from-build-py",
    metavar="'LINE'",
    help="Write the recipe for this call of upstream's build.sh, build.bat or build.py.",
)
@click.option("--fork", metavar="URL", help="Your repository of ONNX Runtime.")
@click.option(
    "--host", metavar="NAME", help="The application that loads the builds. Default: the folder's name."
)
@click.option("--trust-domain", metavar="NAME", help="Taskcluster's. Default: as --host.")
@click.option(
    "--requirement",
    metavar="SPEC",
    help="How pip gets ortbuild in CI. Default: a wheel of this copy, in .ortbuild/.",
)
@click.option("--force", is_flag=True, help="Replace CI files that differ. A recipe is never replaced.")
@json_option
def command(folder: Path, fork: str | None, as_json: bool, **flags: Any) -> None:
    """Write a starting recipe, and a CI set-up, into a repository.

    \f
    With no network, the latest release is taken to be 1.30.0. `--from-build-py` takes one call, with the
    quotes of sh, cmd or PowerShell, and any of `CC`, `CXXFLAGS` and their kin before it. It expands no
    variable or command. A line that names no target is for the one that its flags point to, or else this
    machine. What is not honoured stays as a comment in the recipe.

    JSON: `folder`, `recipe` and `written`. For a line, also `variant`, and `flags`, a list of `{flag, status,
    detail, next}`, where `status` is `translated`, `default` or `not-honoured`.
    """
    started = init_project(folder, fork=fork, reporter=make_reporter(), **flags)
    files, conversion = started.written, started.conversion
    recipe, is_new = folder / PROJECT_RECIPE, PROJECT_RECIPE in files
    if as_json:
        document = {"folder": folder, "recipe": recipe, "written": files}
        if conversion:
            document |= {"variant": conversion.variant, "flags": list(map(asdict, conversion.entries))}
        print_json(document)
        return
    if conversion:
        _print_entries(conversion.entries)
    for name in files:
        click.echo(f"wrote {name}")
    if not is_new:
        click.echo(f"kept {PROJECT_RECIPE}")
    step = f"build --variant {conversion.variant}" if conversion else "ci matrix"
    click.echo(f"Next, in {folder}: ortbuild {'recipe update --to REF' if fork and is_new else step}")


def _print_entries(entries: Sequence[FlagOutcome]) -> None:
    for status, heading in _HEADINGS.items():
        if chosen := [entry for entry in entries if entry.status == status]:
            click.secho(f"{heading}:", bold=True)
            for entry in chosen:
                click.echo(printable(f"  {entry.flag}: {entry.detail}"))
                if entry.next:
                    click.echo(printable(f"    next: {entry.next}"))
            click.echo()
