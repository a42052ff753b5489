"""`ortbuild import`."""

import re
import time
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from ortbuild.cli.build_output import print_build
from ortbuild.cli.delivery_options import offer_options, sign_option, xz_option
from ortbuild.cli.options import (
    FILE,
    budget_option,
    json_option,
    library_path_option,
    list_option,
    out_option,
    runtime_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.pipeline.build import import_package
from ortbuild.pipeline.options import BuildOptions
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.model import WHEEL_NAME, PackageEntry
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.selection import as_variant
from ortbuild.util.errors import InputError, Problem
from ortbuild.util.files import hash_file, refuse_special
from ortbuild.util.unpack import require_packed


@click.command("import")
@click.argument("package", metavar="FILE|URL|WHEEL")
@click.option("--sha256", metavar="HEX", help="The package's hash. Only a local file can do without.")
@click.option("--version", metavar="VERSION", help="Its version, if its name does not show it.")
@click.option("--platform", metavar="NAME", help="Default: this host.")
@click.option("--arch", metavar="NAME", help="Default: this host's.")
@list_option("--ep", "eps", "NAME,...", "Providers that it must have. Most are found without this.")
@click.option("--cpu-level", metavar="LEVEL", help="The oldest processor that it runs on.")
@click.option(
    "--licence", "--license", "licences", type=FILE, multiple=True, help="A licence file that it lacks."
)
@click.option("--runtimes", metavar="RANGE", help="For a plugin: the runtime versions that it works with.")
@runtime_option
@library_path_option
@click.option(
    "--recipe", metavar="NAME|FILE", help="For its rows, signing and budgets. Default: the project's."
)
@out_option
@budget_option
@sign_option
@xz_option
@offer_options
@json_option
def command(
    package: str,
    sha256: str | None,
    version: str | None,
    platform: str | None,
    arch: str | None,
    eps: tuple[str, ...],
    cpu_level: str | None,
    licences: tuple[Path, ...],
    runtimes: str | None,
    recipe: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Make an archive of a runtime or plugin in a wheel, NuGet package, npm package or release archive.

    A wheel's bare name is looked up through pip.

    \f
    Static libraries, XCFrameworks and WebAssembly cannot be imported. `--ep` is needed for a built-in
    `xnnpack` or `webgpu`. The archive gets the library's folder without bindings, and any headers, licences
    and symbols. Its floors come from the binaries, and on Linux count the libstdc++ that they need, as
    manylinux does. Its variant ends in `-imported`, and any machine writes the same bytes. It lists no
    kernels for `model check`, and no architectures for CUDA.

    JSON: as for `build`.
    """
    started = time.monotonic()
    selection = Selection(platform=platform, arch=arch, eps=eps, cpu_level=cpu_level)
    variant, problems = as_variant(selection, load_recipe(recipe).own_rows)
    if problems:
        raise InputError.of(problems)
    file, digest = _pinned(package, sha256)
    keys = {"version": version, "licences": list(map(str, licences)), "runtimes": runtimes}
    try:
        entry = PackageEntry.model_validate({"file": file, "digest": digest, **keys})
    except ValidationError as error:
        causes = {each["loc"][0]: each["ctx"]["error"] for each in error.errors()}
        raise InputError.of(Problem("usage", f"--{k}: {c}", c.next) for k, c in causes.items()) from None
    options = BuildOptions(**flags)
    result = import_package(recipe, variant.model_copy(update={"package": entry}), options, make_reporter())
    print_build(result, started, options.offer, as_json=as_json)


def _pinned(package: str, sha256: str | None) -> tuple[str, str]:
    digits = (sha256 or "").strip().lower().removeprefix("sha256:")
    if sha256 is not None and not re.fullmatch("[0-9a-f]{64}", digits):
        raise InputError("usage", "--sha256 is not a SHA-256 hash.", "Give its 64 hex digits.")
    path = Path(package).expanduser()
    if "://" not in package and (path.exists() or not re.fullmatch(WHEEL_NAME, package)):
        refuse_special(path)
        require_packed(path)
        return str(path.absolute()), f"sha256:{digits or hash_file(path)}"
    if not digits:
        advice = "Pass --sha256 with the hash that its publisher lists. Or download it, and name that file."
        raise InputError("usage", "A package that is downloaded must be pinned.", advice)
    return package, f"sha256:{digits}"
