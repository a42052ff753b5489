"""Time builders that have only a shared cache in common: python -m benchmarks.shared_cache LOCATION

Each starts with an empty local cache in a folder of its own, so its time includes installing the toolchain
and fetching the sources. LOCATION must be empty, and is written to. Run it on an idle machine.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import click

from benchmarks.build_speed import recipe_with_one_patch, timed_build
from ortbuild.recipe.load import DEFAULT_RECIPE
from ortbuild.util.files import hash_file


@click.command(help=__doc__)
@click.argument("location")
def main(location: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch, shared = Path(name), ("--shared-cache", location)
        cold = timed_build(scratch / "first", *shared, "--write-cache", "--keep-work")
        if cold["cached"] or cold["compile"]["cache_hits"]:
            raise click.ClickException(f"{location} was not empty.")
        recipe = recipe_with_one_patch(
            scratch, scratch / "first/cache/work" / cold["id"][:16], DEFAULT_RECIPE
        )
        unchanged = timed_build(scratch / "the second", *shared)
        if hash_file(Path(unchanged["archive"])) != hash_file(Path(cold["archive"])):
            raise click.ClickException("The second builder got another archive.")
        patched = timed_build(scratch / "a third", *shared, "--recipe", str(recipe))
    click.echo(f"Cold, writing to the cache: {cold['seconds']:.1f} s")
    click.echo(f"Unchanged: {unchanged['seconds']:.1f} s")
    seconds, counts = patched["seconds"], patched["compile"]
    click.echo(f"After a one-file patch: {seconds:.1f} s, {seconds / cold['seconds']:.0%} of the cold build")
    click.echo(f"{counts['cache_hits']} of its {counts['compiles']} compiles came from the cache")


if __name__ == "__main__":
    main()
