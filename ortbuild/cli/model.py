"""`ortbuild model`."""

from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.cli.options import BUILD, FILE, finish_with_json, json_option, print_json, selection_options
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.recipe_line import print_recipe_line
from ortbuild.cli.tables import Rows, format_blocks
from ortbuild.model.describe import describe
from ortbuild.model.dot import VIEWS, to_dot
from ortbuild.model.graph import Type, operator_title
from ortbuild.model.read import read_model
from ortbuild.pipeline.kernel_set import of_archive, of_selection
from ortbuild.pipeline.model_check import ModelReport, check_in_library, check_model
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.util.cache import Cache
from ortbuild.util.errors import CheckFailed
from ortbuild.util.units import format_size
from ortbuild.verify.launch import is_library

_CROSSINGS_SHOWN = 15
_model_argument = click.argument("model", type=FILE)
_format_option = click.option(
    "--format", "style", type=click.Choice(["text", "json", "markdown"], case_sensitive=False), default="text"
)


@click.group("model")
def command() -> None:
    """Look into an .onnx or .ort model, and see which build it needs."""


@command.command()
@_model_argument
@_format_option
@json_option
def inspect(model: Path, style: str, as_json: bool) -> None:
    """Show its inputs, outputs, operators, types and parameters.

    \f
    External weights must be there and whole, but are not read.

    JSON: `file`, `format`, `producer`, `ir_version`, `opsets`, `inputs` and `outputs` as `{name, type,
    shape}`, `dynamic_dimensions`, `operators` as `{domain, name, count}`, the counts `nodes`, `subgraphs` and
    `functions`, `types`, `parameter_bytes`, `parameter_bytes_by_type`, `external_files`, and by scheme the
    nodes of `quantization`.
    """
    summary = describe(read_model(model))
    if as_json or style == "json":
        return print_json(asdict(summary))

    def listed(counts: dict[str, int]) -> str:
        return "; ".join(f"{name}: {count:,}" for name, count in counts.items()) or "none"

    parameters, by_type = format_size(summary.parameter_bytes), listed(summary.parameter_bytes_by_type)
    external = f", in {', '.join(summary.external_files)}" if summary.external_files else ""
    return click.echo(
        format_blocks(
            [
                f"{summary.file}: {summary.nodes:,} nodes, {summary.subgraphs} subgraphs, "
                f"{summary.functions} functions" + (f", from {summary.producer}" if summary.producer else ""),
                *(
                    [[side, "Type"], *([port.name, str(Type(port.type, port.shape))] for port in ports)]
                    for side, ports in (("Input", summary.inputs), ("Output", summary.outputs))
                ),
                f"IR version: {summary.ir_version}",
                f"Opsets: {listed(summary.opsets)}",
                f"Types: {', '.join(summary.types)}",
                f"Parameters: {parameters}{external} ({by_type})",
                f"Quantized nodes: {listed(summary.quantization)}",
                [
                    ["Operator", "Nodes"],
                    *([operator_title(o.domain, o.name), f"{o.count:,}"] for o in summary.operators),
                ],
            ],
            style,
        )
    )


@command.command()
@_model_argument
@click.option("--view", type=click.Choice(VIEWS, case_sensitive=False), default="full", show_default=True)
@json_option
def graph(model: Path, view: str, as_json: bool) -> None:
    """Print its nodes, layers or operators as a Graphviz graph.

    \f
    `layers` groups nodes by the names that exporters give them, or else starts a layer at each matrix of
    weights. `summary` has one box for each operator.

    JSON: `view` and `dot`.
    """
    dot = to_dot(read_model(model), view)
    return print_json({"view": view, "dot": dot}) if as_json else click.echo(dot.encode())


@command.command()
@click.argument("file", metavar="MODEL", type=FILE)
@click.option(
    "--against", type=BUILD, metavar="ARCHIVE|LIBRARY", help="A finished build, in place of a selection."
)
@selection_options
@_format_option
@json_option
def check(file: Path, against: Path | None, selection: Selection, style: str, as_json: bool) -> None:
    """Show which provider takes each node.

    Also what cannot run, and where data crosses to and from a GPU.

    \f
    It compares the model, before optimization, with the lists in upstream's source. For `cpu`, `cuda`,
    `rocm`, `webgpu`, `jsep` and `xnnpack` those have operators, opsets and types. For `tensorrt` and
    `migraphx` there are none, and for the rest only operators. It also loads the model where the lists cannot
    tell: in a reduced build, one with custom operators, or a bare library, and for functions and rare types.

    JSON: `model`, `variant`, `runs`, `loaded`, and `unchecked`, which is what only loading would have shown.
    The lists `providers` as `{name, can_take, takes}`, `nodes` as `{node, operator, opset, providers,
    why_not}`, `fallbacks` to the CPU as `{operator, count}`, `missing` as `{operator, opset, why, count}`,
    and `crossings` between devices as `{value, type, bytes, source, target, node}`.
    """

    if against and selection != Selection():
        raise click.UsageError("Give either --against or a selection.")
    if not against:
        print_recipe_line(selection.recipe, err=as_json or style != "text")
    model, cache, reporter = read_model(file, resolve=True), Cache.default(), make_reporter()
    if against and is_library(against):
        report, problems = check_in_library(model, against, cache)
    else:
        host = BuildHost.current()
        build = of_archive(against) if against else of_selection(selection, host, cache, reporter)
        report, problems = check_model(model, build, cache, reporter)
    if as_json or style == "json":
        return finish_with_json(asdict(report), problems, as_json=as_json)
    click.echo(format_blocks(_blocks(report), style))
    if problems:
        raise CheckFailed.of(problems)
    return None


def _blocks(report: ModelReport) -> list[str | Rows]:
    def count(number: int | None) -> str:
        return "unknown" if number is None else f"{number:,}"

    crossings = [[c.value, c.type, f"{c.source} to {c.target}"] for c in report.crossings[:_CROSSINGS_SHOWN]]
    if more := len(report.crossings) - len(crossings):
        crossings.append([f"{more:,} more", "", ""])
    tables = [
        [
            ["Provider", "Can take", "Takes"],
            *([p.name, count(p.can_take), count(p.takes)] for p in report.providers),
        ],
        [
            ["Falls back to the CPU", "Nodes"],
            *([each.operator, count(each.count)] for each in report.fallbacks),
        ],
        [["Cannot run", "Nodes"], *([each.operator, count(each.count)] for each in report.missing)],
        [["Crosses", "Type", "Way"], *crossings],
    ]
    states = {
        True: "loads" if report.loaded else "has its kernels",
        False: "cannot run",
        None: "is unverified",
    }
    return [
        f"{report.model} {states[report.runs]} in {report.variant}",
        *(f"Not checked: {each}." for each in report.unchecked),
        *(table for table in tables if table[1:]),
    ]
