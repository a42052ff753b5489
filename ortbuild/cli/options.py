"""Options and output that several commands share."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from ortbuild.recipe.budget import parse_budget
from ortbuild.recipe.plan import Selection
from ortbuild.util.errors import CheckFailed, Problem

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

toolchain_option = click.option(
    "--toolchain",
    metavar="conda|system|CC",
    help="The pinned conda-forge compiler, the system's, or a C compiler, emcc or emsdk by name or path. "
    "Default: conda where there is a conda client.",
)

sdk_option = click.option(
    "--sdk",
    "sdks",
    multiple=True,
    metavar="[NAME=]DIR",
    help="The folder of the platform's SDK, a sysroot, or a provider's SDK. Repeat it for several.",
)

library_path_option = click.option(
    "--library-path",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    multiple=True,
    metavar="DIR",
    help="A folder with the libraries of a provider's vendor.",
)

web_package_option = click.option(
    "--web-package",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    metavar="DIR",
    help="Run a module through this npm package onnxruntime-web, and not the loader. WebGPU needs it.",
)

against_option = click.option(
    "--against", type=FILE, metavar="FILE", help="An earlier archive or library, to measure growth from."
)

budget_option = click.option(
    "--budget",
    "budgets",
    multiple=True,
    metavar="[PART=][+]SIZE",
    callback=lambda _context, _option, texts: tuple(map(parse_budget, texts)),
    help="Fail if the library is larger: 12MB, +2%, brotli=600kB, xnnpack=+50kB. Repeat it for several.",
)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, default=str))


def finish_with_json(document: dict[str, object], problems: Sequence[Problem], *, as_json: bool) -> None:
    """For a command with `--format json` too. Under `--json`, a failure prints its own document."""
    if not (problems and as_json):
        print_json(document | ({"errors": list(map(asdict, problems))} if problems else {}))
    if problems:
        failure = CheckFailed.of(problems)
        failure.document = document
        raise failure


def comma_separated(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(name.strip() for value in values for name in value.split(",") if name.strip())


def _complete(kind: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    def complete(context: click.Context, _option: click.Parameter, typed: str) -> list[CompletionItem]:
        from ortbuild.recipe.catalog import known_names

        before, comma, last = typed.rpartition(",")
        names = known_names(kind, context.params.get("recipe"))
        return [CompletionItem(before + comma + name) for name in names if name.startswith(last.lower())]

    return complete


def _names(
    flag: str, name: str, kind: str, help: str
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        flag,
        name,
        multiple=True,
        metavar="NAME,...",
        callback=comma_separated,
        shell_complete=_complete(kind),
        help=help,
    )


_SELECTION = (
    click.option(
        "--recipe",
        metavar="NAME|FILE",
        shell_complete=_complete("recipe"),
        help="A shipped recipe, or yours.",
    ),
    click.option(
        "--variant",
        metavar="NAME",
        shell_complete=_complete("variant"),
        help="A selection named in the recipe. `build` also takes patterns, such as 'web*,static'.",
    ),
    click.option(
        "--platform", metavar="NAME", shell_complete=_complete("platform"), help="Default: this host."
    ),
    click.option("--arch", metavar="NAME", shell_complete=_complete("arch"), help="Default: this host's."),
    _names("--ep", "eps", "ep", "Execution providers besides the CPU."),
    _names("--feature", "features", "feature", "Features to add."),
    _names("--no-feature", "no_features", "feature", "Features to take away from the recipe or variant."),
    click.option(
        "--cuda-arch",
        "cuda_arches",
        multiple=True,
        metavar="NUMBER[+ptx],...",
        callback=comma_separated,
        help="With --ep cuda: the compute capabilities to compile for. Default: 75,80,90+ptx.",
    ),
    click.option(
        "--model",
        "models",
        type=FILE,
        multiple=True,
        help="Keep only the kernels that this model needs. Repeat it for several.",
    ),
    click.option(
        "--ops-config",
        "ops_configs",
        type=FILE,
        multiple=True,
        help="Keep only the kernels in this operator config file of upstream's, and those of --model.",
    ),
    click.option(
        "--source", metavar="git|debian", shell_complete=_complete("source"), help="The source set."
    ),
    click.option(
        "--source-dir",
        type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
        help="A local checkout of ONNX Runtime, in place of the pinned one. It is only read.",
    ),
)


def selection_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the selection flags, and pass them to the command as one `selection`."""

    @functools.wraps(command)
    def with_selection(**values: Any) -> None:
        selection = Selection(**{field.name: values.pop(field.name) for field in fields(Selection)})
        command(selection=selection, **values)

    decorated: Callable[..., None] = with_selection
    for option in reversed(_SELECTION):
        decorated = option(decorated)
    return decorated
