"""`ortbuild recipe`"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.cli.options import (
    OUTPUT_FILE,
    json_option,
    print_json,
    selection_options,
)
from ortbuild.cli.patch import result_line
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.recipe.load import Recipe
from ortbuild.recipe.plan import Selection
from ortbuild.sources.update import Difference, Update, update_recipe
from ortbuild.util.cache import Cache


@click.group("recipe")
def command() -> None:
    """Work with a recipe's file."""


@command.command()
@click.option(
    "--to",
    "ref",
    required=True,
    metavar="REF",
    help="A tag, a branch, a full commit hash, or a release such as latest.",
)
@click.option(
    "--out",
    type=OUTPUT_FILE,
    help="Leave the recipe as it is, and write a new one that extends it.",
)
@click.option(
    "--snapshot/--release",
    default=None,
    help="Whether the commit is a development snapshot. Default: yes, unless it has the tag vVERSION.",
)
@click.option("--dry-run", is_flag=True, help="Report, but write nothing.")
@selection_options
@json_option
def update(
    selection: Selection, ref: str, out: Path | None, snapshot: bool | None, dry_run: bool, as_json: bool
) -> None:
    """Move a recipe to another commit.

    It locks the dependencies, and reports what changed.

    \f
    Comments are kept. `--out` is the only way to move a shipped recipe. A drifted patch is reported, and the
    command still exits 0: `patch check` is the gate.

    JSON: `written`; `old` and `new` as `{commit, version, api_version, snapshot}`; changed `dependencies` and
    `options` as `{name, old, new}`, or null if the old ones are unknown; `lost_options`, which the build
    still sets; `patches`, as from `patch check`; and `untried_patches`, whose conditions do not hold.
    """

    print_recipe_line(selection.recipe, err=as_json)
    if selection.source_dir or (selection.source or "git").lower() != "git":
        raise click.UsageError("A recipe moves within its git repository, so drop --source and --source-dir.")
    moved = update_recipe(
        selection, ref.strip(), Cache.default(), make_reporter(), out=out, snapshot=snapshot, dry_run=dry_run
    )
    if as_json:
        print_json(_document(moved, None if dry_run else moved.new.path))
    else:
        click.echo("\n".join(_lines(moved)))
        click.echo("\nNothing was written." if dry_run else f"\nWrote {moved.new.path}")


def _position(recipe: Recipe) -> dict[str, object]:
    return {
        "commit": recipe.git.commit,
        "version": recipe.version,
        "api_version": recipe.api_version,
        "snapshot": recipe.snapshot,
    }


def _document(moved: Update, written: Path | None) -> dict[str, object]:
    def rows(changes: Sequence[Difference] | None) -> object:
        return None if changes is None else list(map(asdict, changes))

    return {
        "written": written,
        "old": _position(moved.old),
        "new": _position(moved.new),
        "dependencies": rows(moved.dependencies),
        "options": rows(moved.options),
        "lost_options": moved.lost_options,
        "patches": list(map(asdict, moved.patches)),
        "untried_patches": moved.untried_patches,
    }


def _lines(moved: Update) -> Iterator[str]:
    old, new = _position(moved.old), _position(moved.new)
    for key in old:
        yield f"{key:12} {'not pinned' if old[key] == '' else old[key]}" + (
            " (unchanged)" if old[key] == new[key] else f" -> {new[key]}"
        )
    lost = [f"This build still sets {name}, which is gone." for name in moved.lost_options]
    untried = [f"{'not in this build':17} {name}" for name in moved.untried_patches]
    why = "the old commit could not be fetched" if old["commit"] else "the recipe pinned no commit"
    sections = {
        "Dependencies": _changes(moved.dependencies, why),
        "CMake options": [*_changes(moved.options, why), *lost],
        "Patches": [*map(result_line, moved.patches), *untried] or ["None."],
    }
    for title, lines in sections.items():
        yield "\n" + click.style(title, bold=True)
        yield from (f"  {line}" for line in lines)


def _changes(changes: Sequence[Difference] | None, why_unknown: str) -> list[str]:
    if changes is None:
        return [f"Unknown, as {why_unknown}."]
    return list(map(_change, changes)) or ["No change."]


def _change(change: Difference) -> str:
    if change.old is None:
        return f"added    {change.name}: {change.new}"
    if change.new is None:
        return f"removed  {change.name}"
    return f"changed  {change.name}: {change.old} -> {change.new}"
