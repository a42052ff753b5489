"""`ortbuild sign`: sign an archive that was built elsewhere."""

from pathlib import Path

import click

from ortbuild.cli.checks import report_checks
from ortbuild.cli.options import (
    FILE,
    json_option,
    out_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.pipeline.sign import sign_archive
from ortbuild.util.cache import Cache


@click.command("sign")
@click.argument("archive", type=FILE)
@click.option("--recipe", metavar="NAME|FILE", help="With the signing command. Default: the project's.")
@out_option
@json_option
def command(archive: Path, recipe: str | None, out: Path, as_json: bool) -> None:
    """Sign the libraries of an archive with a recipe's command, then repack and verify it.

    \f
    A signature holds a time, so a signed archive has an id of its own, and is never cached. A failed check of
    the unsigned archive stays in its receipt. On iOS the command runs on each framework and then on the
    XCFramework, which must get a `_CodeSignature/CodeResources`. Elsewhere, static libraries take no
    signature.

    JSON: `id`, `unsigned_id`, `archive`, `xz` and `checks`.
    """
    print_recipe_line(recipe, err=as_json)
    record, checks, signed = sign_archive(archive, recipe, out, Cache.default(), make_reporter())
    document = {"id": record.id, "variant": record.variant} | {key: str(file) for key, file in signed.items()}
    report_checks(document, checks, (), as_json=as_json)
    if not as_json:
        click.echo("\n".join(["", *map(str, signed.values())]))
