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
    """Fetch, patch, compile, pack and verify ONNX Runtime.

    \f
    By default it runs a job for each core, and at most one for each GB of free memory. That never changes the
    result. A second run of the same build waits for the first. A build over its budget is delivered, but
    added to no manifest. With several variants, the exit status is that of the worst failure, and 3 only if
    none is broken.

    In a reduced build, each model's values must be within 0.1% or 0.00001 of the full runtime's. Under an
    emulator, as WebAssembly or on XNNPACK, it is enough that an output's error has 0.1% of the output's
    length, or 2% with 16-bit floats, or 10% if quantized. For a model with over 450 MB of weights, more types
    may be kept. Models for a minimal build are optimized at the level `extended`, or with another provider
    `basic`.

    JSON: `id`, `variant`, `cached`, `seconds`, `checks`, and as in the record `skipped_patches` and `plain`.
    The paths `archive`, `symbols`, `log`, `xz`, `manifest`, `profile`, and for converted ones `models`.
    `compile` is null if cached, or else counts `files`, `compiles`, `cache_hits` and `clashes`. For several
    variants, `builds` lists `{name, status, seconds}`, each with `errors`, or with those keys, `bytes` and
    `archive_bytes`. `status` is `built`, `cached`, `failed` or `unavailable`.
    """
    print_recipe_line(selection.recipe, err=as_json)
    started = time.monotonic()
    if everything and selection.variant:
        raise click.UsageError("Give --all or --variant, not both.")
    options = BuildOptions(offer=offer, **flags)
    if everything or is_pattern(selection.variant or ""):
        print_variants(build_variants(selection, options, make_reporter()), as_json=as_json)
    else:
        print_build(build(selection, options, make_reporter()), started, offer, as_json=as_json)
