"""`ortbuild fetch`"""

from pathlib import Path

import click

from ortbuild.cli.options import (
    OUTPUT_FILE,
    json_option,
    print_json,
    selection_options,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.pipeline.fetch import fetch_sources
from ortbuild.recipe.plan import Selection
from ortbuild.sources.pins import pin_of
from ortbuild.util.cache import Cache
from ortbuild.util.files import hash_file


@click.command("fetch")
@selection_options
@click.option(
    "--bundle",
    type=OUTPUT_FILE,
    metavar="FILE",
    help="Also write them to one file, for `build --bundle` on a machine with no network.",
)
@json_option
def command(selection: Selection, bundle: Path | None, as_json: bool) -> None:
    """Download a build's sources into the cache, and check them.

    \f
    It does not run CMake, so it works for any target. In the `git` set it therefore also takes the other rows
    of `deps.txt`, except large ones that only another provider needs. A dependency that is not in that file
    gets into a bundle by a `url` in the recipe. The `debian` set needs no root, and takes a file that has
    left Debian's pool from its snapshot service. In the `git` set your hooks do not run, and submodules and
    Git LFS files are not fetched.

    JSON: `variant`, `source_set`, `sources` as `{name, version, pin, path, bytes}`, and `bundle` as `{path,
    sha256, bytes}` or null.
    """
    print_recipe_line(selection.recipe, err=as_json)
    cache = Cache.default()
    plan, fetched = fetch_sources(selection, bundle, cache, make_reporter())
    sizes = {name: path.stat().st_size for name, path in fetched.items() if path.is_file()}
    written = None
    if bundle:
        written = {"path": bundle.resolve(), "sha256": hash_file(bundle), "bytes": bundle.stat().st_size}
    if as_json:
        sources = [
            {
                "name": s.name,
                "version": s.version,
                "pin": pin_of(s),
                "path": fetched[s.name],
                "bytes": sizes.get(s.name),
            }
            for s in plan.sources
            if s.origin
        ]
        print_json(
            {"variant": plan.variant, "source_set": plan.source_set, "sources": sources, "bundle": written}
        )
        return
    click.echo(
        f"{len(sizes)} {plan.source_set} sources, {sum(sizes.values()) / 1e6:.1f} MB, are in {cache.root}"
    )
    if bundle:
        source = "" if plan.imports else f", --source {plan.source_set}"
        click.echo(f"Wrote {bundle}. Build from it with the same flags{source} and --bundle.")
