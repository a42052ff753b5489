"""The first line of a command that takes a recipe, as the default one depends on the folder."""

from contextlib import suppress

import click

from ortbuild.cli.tables import printable
from ortbuild.recipe.load import is_shipped, recipe_path
from ortbuild.util.errors import InputError


def print_recipe_line(recipe: str | None, *, err: bool) -> None:
    """With `err` it goes to standard error, as standard output is a document."""
    with suppress(InputError):  # Resolving reports a bad recipe, along with every other mistake.
        path = recipe_path(recipe)
        name = path.stem if is_shipped(path) else str(path)
        hint = " (the default; --recipe latest builds the newest release)" * (
            recipe is None and is_shipped(path)
        )
        click.echo(f"Recipe: {printable(name)}{hint}", err=err)
