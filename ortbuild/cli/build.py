"""`ortbuild build`."""

import time
from typing import Any

import click

from ortbuild.cli.build_output import print_build, print_variants
from ortbuild.cli.delivery_options import offer_options, sign_option, xz_option
from ortbuild.cli.options import (
    FILE,
    against_option,
    budget_option,
    json_option,
    out_option,
    runtime_option,
    sdk_option,
    selection_options,
    toolchain_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.pipeline.build import build, build_variants
from ortbuild.pipeline.options import BuildOptions, ManifestOffer
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.variants import is_pattern


@click.command("build")
@selection_options
@click.option("--all", "everything", is_flag=True, help="Every variant of the recipe, as --variant '*' does.")
@toolchain_option
@sdk_option
@out_option
@click.option("--jobs", "-j", type=click.IntRange(1, 4096), help="Default: by cores and free memory.")
@click.option(
    "--unity/--no-unity", default=True, help="Without it, each file is compiled alone, as upstream does."
)
@click.option(
    "--bundle",
    type=FILE,
    help="Take the sources from this file, which `fetch --bundle` wrote.",
)
@click.option(
    "--shared-cache",
    envvar="ORTBUILD_SHARED_CACHE",
    show_envvar=True,
    metavar="DIR|s3://…|https://…",
    help="Take finished archives and compiled objects from there.",
)
@click.option(
    "--write-cache", is_flag=True, envvar="ORTBUILD_WRITE_CACHE", show_envvar=True, help="Add to it too."
)
@click.option(
    "--inputs",
    type=FILE,
    multiple=True,
    metavar="FILE.npz",
    help="With --model or --optimize-for: arrays to run, for each model whose inputs have their names.",
)
@budget_option
@against_option
@runtime_option
@sign_option
@xz_option
@click.option("--keep-work", is_flag=True, help="Keep the work folder in the cache after a success.")
@offer_options
@json_option
def command(
    selection: Selection,
    everything: bool,
    offer: ManifestOffer | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Fetch, patch, compile, pack and verify ONNX Runtime."""
    print_recipe_line(selection.recipe, err=as_json)
    started = time.monotonic()
    if everything and selection.variant:
        raise click.UsageError("Give --all or --variant, not both.")
    options = BuildOptions(offer=offer, **flags)
    if everything or is_pattern(selection.variant or ""):
        print_variants(build_variants(selection, options, make_reporter()), as_json=as_json)
    else:
        print_build(build(selection, options, make_reporter()), started, offer, as_json=as_json)
