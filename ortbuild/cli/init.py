"""`ortbuild init`."""

from pathlib import Path
from typing import Any

import click

from ortbuild.ci.starter import init_project
from ortbuild.cli.options import json_option, print_json
from ortbuild.recipe.load import DEFAULT_RECIPE
from ortbuild.recipe.project import PROJECT_RECIPE


@click.command("init")
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path), default=".")
@click.option(
    "--ci",
    "system",
    type=click.Choice(["github", "taskcluster"], case_sensitive=False),
    help="Set it up too.",
)
@click.option(
    "--recipe", "extends", metavar="NAME", default=DEFAULT_RECIPE, help="The shipped recipe to start from."
)
@click.option("--fork", metavar="URL", help="Your repository of ONNX Runtime.")
@click.option(
    "--host", metavar="NAME", help="The application that loads the builds. Default: the folder's name."
)
@click.option("--trust-domain", metavar="NAME", help="Taskcluster's. Default: as --host.")
@click.option(
    "--requirement", metavar="SPEC", help="How pip gets ortbuild in CI. Default: this very release."
)
@click.option("--force", is_flag=True, help="Replace CI files that differ. A recipe is never replaced.")
@json_option
def command(folder: Path, fork: str | None, as_json: bool, **flags: Any) -> None:
    """Write a starting recipe, and a CI set-up, into a repository."""
    files = init_project(folder, fork=fork, **flags)
    recipe, is_new = folder / PROJECT_RECIPE, PROJECT_RECIPE in files
    if as_json:
        print_json({"folder": folder, "recipe": recipe, "written": files})
        return
    for name in files:
        click.echo(f"wrote {name}")
    if not is_new:
        click.echo(f"kept {PROJECT_RECIPE}")
    step = "recipe update --to REF" if fork and is_new else "ci matrix"
    click.echo(f"Next, in {folder}: ortbuild {step}")
