"""`ortbuild verify`: unpack an archive and run it."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import click

from ortbuild.archive.read import read_record
from ortbuild.audit.consumers import CONSUMER
from ortbuild.checks.receipt import RECEIPT, add_to_receipt, receipt_path
from ortbuild.checks.result import PLUGINS, RUNTIME_CHECKS
from ortbuild.cli.checks import report_checks
from ortbuild.cli.options import (
    FILE,
    device_option,
    ep_options_option,
    json_option,
    library_path_option,
    list_option,
    runtime_option,
    web_package_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.recipe.bindings import BINDINGS
from ortbuild.recipe.names import canonical
from ortbuild.recipe.plan import AUDIT_CHECKS
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError, nearest
from ortbuild.verify.launch import is_library
from ortbuild.verify.library import verify_library
from ortbuild.verify.options import BROWSERS, DEFAULT_SECONDS, RunOptions
from ortbuild.verify.suite import verify_archive
from ortbuild.verify.values import Tolerance

_REQUIRABLE = (
    "contents",
    *AUDIT_CHECKS,
    *RUNTIME_CHECKS,
    PLUGINS,
    "ep",
    "fallback",
    "module",
    *BINDINGS,
    CONSUMER,
    "model",
    "conformance",
    "all",
)


@click.command("verify")
@click.argument("archive", type=FILE)
@click.option("--model", "models", type=FILE, multiple=True, help="Also run this .onnx or .ort model.")
@click.option(
    "--inputs",
    type=FILE,
    multiple=True,
    metavar="FILE.npz",
    help="Arrays to run a --model on, named after its inputs. Repeat it for several.",
)
@click.option(
    "--consumer",
    "consumers",
    type=FILE,
    multiple=True,
    metavar="BINARY",
    help="Also tell whether it can serve this program or library, which is linked to ONNX Runtime.",
)
@click.option("--conformance", is_flag=True, help="Also run ONNX's test cases for every operator.")
@click.option("--reference", type=FILE, metavar="LIBRARY|GLUE|ARCHIVE", help="The runtime to compare with.")
@list_option(
    "--require",
    "required",
    "NAME,...",
    "Fail if this check is unverified. `all` names every check.",
    shell_complete=lambda _context, _option, typed: [name for name in _REQUIRABLE if name.startswith(typed)],
)
@click.option("--rtol", type=click.FloatRange(0, 1), help="Relative, for --model.")
@click.option("--atol", type=click.FloatRange(0, 1e9), help="Absolute, for --model.")
@click.option(
    "--timeout",
    type=click.FloatRange(0.1, 86_400),
    default=DEFAULT_SECONDS,
    metavar="SECONDS",
    show_default=True,
    help="The limit for each call of the library.",
)
@click.option(
    "--browser", type=click.Choice(BROWSERS, case_sensitive=False), help="For wasm, in place of Node."
)
@web_package_option
@click.option(
    "--ep", metavar="NAME", default="cpu", help="Ask for this provider, and run each --model on it."
)
@ep_options_option
@runtime_option
@device_option
@library_path_option
@click.option("--receipt", is_flag=True, help="Add the results to ARCHIVE.checks.json.")
@json_option
def command(
    archive: Path,
    models: tuple[Path, ...],
    inputs: tuple[Path, ...],
    consumers: tuple[Path, ...],
    conformance: bool,
    reference: Path | None,
    required: tuple[str, ...],
    rtol: float | None,
    atol: float | None,
    timeout: float,
    ep: str,
    receipt: bool,
    as_json: bool,
    **run_flags: Any,
) -> None:
    """Unpack an archive somewhere else, and run it. Or run anyone's shared library.

    \f
    `--require model` covers every model, and `--require ep` every provider. The library runs with telemetry
    off. A browser gets an empty profile, and reaches only a loopback server.

    JSON: `archive` and `checks`.
    """

    required = tuple(name.lower().replace("_", "-") for name in required)
    extras = {"model": bool(models), "conformance": conformance}
    _check_usage(required, extras | {CONSUMER: bool(consumers)})
    if reference and not any(extras.values()):
        message = "There is nothing to compare with the reference."
        raise InputError("usage", message, "Add --model or --conformance.")
    if inputs and not models:
        raise InputError("usage", "--inputs needs --model.", "Name the model that takes them.")
    given = {name: value for name, value in (("rtol", rtol), ("atol", atol)) if value is not None}
    if math.isnan(sum(given.values()) + timeout):
        raise InputError("usage", "A tolerance or time limit is NaN.", "Give a number.")
    is_bare = is_library(archive)
    ep = canonical("ep", ep) if is_bare else read_record(archive).provider_named(ep)
    if is_bare and receipt:
        message = f"{archive} is a library, and only an archive has a receipt."
        raise InputError("usage", message, "Leave out --receipt.")
    if is_bare and consumers:
        message = f"{archive} is a library, and --consumer needs an archive."
        raise InputError("usage", message, "Put the two into one folder, and run `ortbuild audit` on that.")
    if receipt:
        RECEIPT.check_replaceable(receipt_path(archive))
    checks = (verify_library if is_bare else partial(verify_archive, consumers=consumers))(
        archive,
        Cache.default(),
        make_reporter(),
        RunOptions(ep=ep, seconds=timeout, **run_flags),
        models=models,
        inputs=inputs,
        conformance=conformance,
        reference=reference,
        tolerance=Tolerance(**given) if given else None,
    )
    if receipt:
        # Those say nothing against the archive, which serves other programs.
        add_to_receipt(archive, [check for check in checks if not check.name.startswith(f"{CONSUMER}:")])
    report_checks({"archive": str(archive)}, checks, required, as_json=as_json)


def _check_usage(required: tuple[str, ...], extras: dict[str, bool]) -> None:
    for name in required:
        if name not in _REQUIRABLE:
            match = nearest(name, _REQUIRABLE)
            advice = f"Did you mean {match}?" if match else f"The names are {', '.join(_REQUIRABLE)}."
            raise InputError("usage", f"There is no check {name!r}.", advice)
        if not extras.get(name, True):
            raise InputError("usage", f"The check {name} is required, but not asked for.", f"Add --{name}.")
