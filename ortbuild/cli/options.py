"""Options and output that several commands share."""

import functools
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from ortbuild.recipe.budget import parse_budget
from ortbuild.recipe.devices import KINDS_BEST_FIRST
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.profile import read_profile
from ortbuild.util.errors import CheckFailed, Problem
from ortbuild.util.files import refuse_special

Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class _RegularPath(click.Path):
    """A path that is no pipe, socket or device. `check` refuses a file of the wrong kind, before any work."""

    def __init__(self, check: Callable[[Path], object] | None = None, **options: Any) -> None:
        super().__init__(path_type=Path, **options)
        self._check = check

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        is_completing = ctx and ctx.resilient_parsing
        if not is_completing:
            refuse_special(Path(value))
        path = Path(os.fsdecode(super().convert(value, param, ctx)))
        if self._check and not is_completing:
            self._check(path)
        return path


def _check_model(path: Path) -> None:
    from ortbuild.model.read import require_model

    require_model(path)


def _check_config(path: Path) -> None:
    from ortbuild.pipeline.reduce.config import read_config

    read_config(path)


def _check_build(path: Path) -> None:
    from ortbuild.size.inputs import require_measurable

    require_measurable(path)


def _check_build_or_glue(path: Path) -> None:
    from ortbuild.verify.launch import is_glue

    if not is_glue(path):
        _check_build(path)


FILE = _RegularPath(exists=True, dir_okay=False)
BUILD = _RegularPath(_check_build, exists=True, dir_okay=False)
BUILD_OR_GLUE = _RegularPath(_check_build_or_glue, exists=True, dir_okay=False)
FILE_OR_FOLDER = _RegularPath(exists=True)
FOLDER = _RegularPath(exists=True, file_okay=False, resolve_path=True)
OUTPUT_FILE = _RegularPath(dir_okay=False)
OUTPUT_FOLDER = _RegularPath(file_okay=False)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")

out_option = click.option(
    "--out", type=OUTPUT_FOLDER, default="dist", show_default=True, help="The output folder."
)

toolchain_option = click.option(
    "--toolchain",
    metavar="conda|system|CC",
    help="The pinned conda-forge compiler, the system's, or a C compiler, emcc or emsdk by name or path. "
    "Default: conda on Linux x86_64.",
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
    type=FOLDER,
    multiple=True,
    metavar="DIR",
    help="A folder with the libraries of a provider's vendor.",
)

runtime_option = click.option(
    "--runtime",
    type=BUILD,
    metavar="ARCHIVE|LIBRARY",
    help="For a plugin: the runtime to load it in.",
)

device_option = click.option(
    "--device",
    type=click.Choice(KINDS_BEST_FIRST, case_sensitive=False),
    help="For a plugin: the kind of device to run on. Default: the first of these that it offers.",
)


def _pairs(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if any("=" not in text[1:] for text in texts):
        raise click.BadParameter("Write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in (text.partition("=") for text in texts)}


ep_options_option = click.option(
    "--ep-option",
    "ep_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_pairs,
    help="A provider option, such as device_type=GPU. Repeat it for several.",
)

web_package_option = click.option(
    "--web-package",
    type=FOLDER,
    metavar="DIR",
    help="Run a module through this npm package onnxruntime-web, and not the loader. WebGPU needs it.",
)

against_option = click.option(
    "--against",
    type=BUILD,
    metavar="FILE",
    help="An earlier archive or library, to measure growth from.",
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


def print_result(document: object, text: object, *, as_json: bool) -> None:
    click.echo(json.dumps(document, indent=2, default=str) if as_json else text)


def finish_with_json(document: dict[str, object], problems: Sequence[Problem], *, as_json: bool) -> None:
    """For a command with `--format json` too. Under `--json`, a failure prints its own document."""
    if not (problems and as_json):
        print_json(document | ({"errors": list(map(asdict, problems))} if problems else {}))
    if problems:
        raise CheckFailed.of(problems, document)


def list_option(flag: str, name: str, metavar: str, help: str, **more: Any) -> Decorator:
    """An option that can be repeated, and whose values can be joined by commas."""

    def split(_context: click.Context, _option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(item.strip() for value in values for item in value.split(",") if item.strip())

    return click.option(flag, name, multiple=True, metavar=metavar, callback=split, help=help, **more)


def option_group(parameter: str, kind: Callable[..., object], *options: Decorator) -> Decorator:
    """Add these options, and pass those that are fields of `kind` to the command as one parameter."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def grouped(**values: Any) -> None:
            group = kind(**{name: values.pop(name) for name in kind.__annotations__ if name != "return"})
            command(**{parameter: group}, **values)

        decorated: Callable[..., None] = grouped
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def _complete(kind: str) -> Callable[[click.Context, click.Parameter, str], list[CompletionItem]]:
    def complete(context: click.Context, _option: click.Parameter, typed: str) -> list[CompletionItem]:
        from ortbuild.recipe.catalog import known_names

        before, comma, last = typed.rpartition(",")
        names = known_names(kind, context.params.get("recipe"))
        return [CompletionItem(before + comma + name) for name in names if name.startswith(last.lower())]

    return complete


def _name(kind: str, metavar: str, help: str) -> Decorator:
    return click.option(f"--{kind}", metavar=metavar, shell_complete=_complete(kind), help=help)


def _names(flag: str, name: str, kind: str, help: str) -> Decorator:
    return list_option(flag, name, "NAME,...", help, shell_complete=_complete(kind))


selection_options = option_group(
    "selection",
    Selection,
    _name(
        "recipe",
        "NAME|FILE",
        "A release such as 1.27 or latest, or a recipe. Default: the project's ortbuild.toml.",
    ),
    _name(
        "variant",
        "NAME",
        "A selection named in the recipe. `build` also takes patterns, such as 'web*,static'.",
    ),
    _name("platform", "NAME", "Default: this host."),
    _name("arch", "NAME", "Default: this host's."),
    _name(
        "cpu-level",
        "LEVEL",
        "The oldest processor to compile for, such as x86-64-v3 or armv8.2-a+dotprod. "
        "A universal build takes one for each architecture, with a comma. Default: the platform's baseline.",
    ),
    _names("--ep", "eps", "ep", "Execution providers besides the CPU."),
    _names("--feature", "features", "feature", "Features to add."),
    _names("--no-feature", "no_features", "feature", "Features to take away from the recipe or variant."),
    list_option(
        "--cuda-arch",
        "cuda_arches",
        "NUMBER[+ptx],...",
        "With --ep cuda: the compute capabilities to compile for. Default: 75,80,90+ptx.",
    ),
    click.option(
        "--model",
        "models",
        type=_RegularPath(_check_model, exists=True, dir_okay=False),
        multiple=True,
        help="Keep only the kernels that this model needs. Repeat it for several.",
    ),
    click.option(
        "--ops-config",
        "ops_configs",
        type=_RegularPath(_check_config, exists=True, dir_okay=False),
        multiple=True,
        help="Keep only the kernels in this operator config file of upstream's, and those of --model.",
    ),
    click.option(
        "--model-set", metavar="NAME", help="A name for those models, by which a host asks for this build."
    ),
    click.option(
        "--optimize-for",
        type=_RegularPath(_check_model, exists=True, dir_okay=False),
        multiple=True,
        metavar="MODEL",
        help="Compile what this model runs for speed, and the rest for size. Repeat it for several.",
    ),
    click.option(
        "--profile",
        type=_RegularPath(read_profile, exists=True, dir_okay=False),
        help="Likewise, with the profile that --optimize-for wrote.",
    ),
    click.option(
        "-D", "defines", multiple=True, metavar="NAME=VALUE", help="A CMake option. Repeat it for several."
    ),
    click.option(
        "--config", metavar="NAME", help="MinSizeRel, which is the default, Release, RelWithDebInfo or Debug."
    ),
    click.option(
        "--no-fallback",
        is_flag=True,
        help="Fail, in place of falling back to a less optimized build.",
    ),
    _name("source", "git|debian", "The source set."),
    click.option(
        "--source-dir",
        type=FOLDER,
        help="A local checkout of ONNX Runtime, in place of the pinned one. It is only read.",
    ),
)
