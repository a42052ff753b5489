"""`ortbuild init`."""

from __future__ import annotations

import re
from pathlib import Path

import click

from ortbuild.ci.starter import RECIPE_FILE, ci_files, recipe_text
from ortbuild.cli.options import json_option, print_json
from ortbuild.recipe.load import DEFAULT_RECIPE, load_recipe, recipe_from_text
from ortbuild.release.hosts import plain_name
from ortbuild.util.errors import InputError
from ortbuild.util.files import write_text
from ortbuild.util.urls import redact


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
def command(
    folder: Path,
    system: str | None,
    extends: str,
    fork: str | None,
    host: str | None,
    trust_domain: str | None,
    requirement: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write a starting recipe, and a CI set-up, into a repository."""
    host = plain_name(host or re.sub(r"[^a-z0-9]+", "-", folder.name.lower()).strip("-") or "app", "host")
    domain = trust_domain or re.sub(r"\W", "-", host)[:30]
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,30}", domain):
        raise InputError(
            "usage", f"{domain!r} is not a trust domain.", "Use up to 30 letters, digits, - and _."
        )
    if fork and redact(fork) != fork:
        raise InputError(
            "usage", "--fork has a password in it, which would be committed.", "Leave that to git."
        )
    if not (parent := load_recipe(extends)).is_shipped:
        raise InputError("usage", f"{extends} is not a shipped recipe.", "`ortbuild list` names them.")
    files = ci_files(system, requirement, domain) if system else {}
    present = {name: (folder / name).read_bytes() for name in files if (folder / name).exists()}
    files = {
        name: text
        for name, text in files.items()
        if present.get(name, b"").replace(b"\r\n", b"\n") != text.encode()
    }
    if (differing := sorted(present.keys() & files.keys())) and not force:
        message = f"{folder} has another {', '.join(differing)} already. Nothing was written."
        raise InputError(
            "file-exists", message, "Pass --force to replace, or name an empty folder and compare."
        )
    recipe = folder / RECIPE_FILE
    if is_new := not recipe.exists():
        text = recipe_text(parent.name, fork, host)
        (folder / "patches").mkdir(parents=True, exist_ok=True)
        recipe_from_text(text, recipe)
        files |= {"patches/.gitkeep": "", RECIPE_FILE: text}
    for name, text in files.items():
        write_text(folder / name, text)
    if as_json:
        print_json({"folder": folder, "recipe": recipe, "written": list(files)})
        return
    for name in files:
        click.echo(f"wrote {name}")
    if not is_new:
        click.echo(f"kept {RECIPE_FILE}")
    step = f"recipe update --recipe {RECIPE_FILE} --to REF" if fork and is_new else "ci matrix"
    click.echo(f"Next, in {folder}: ortbuild {step}")
