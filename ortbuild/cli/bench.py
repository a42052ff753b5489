"""`ortbuild bench`: the latency of builds and engines, side by side."""

import re
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import click

from ortbuild.cli.options import (
    BUILD_OR_GLUE,
    FILE,
    device_option,
    ep_options_option,
    json_option,
    library_path_option,
    list_option,
    print_json,
    web_package_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.tables import printable, text_table
from ortbuild.pipeline.bench import BenchOptions, BenchResult, bench
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.verify.options import RunOptions

_OPERATORS_SHOWN = 8


@click.command("bench")
@click.argument("files", type=BUILD_OR_GLUE, nargs=-1, required=True, metavar="ARCHIVE|LIBRARY|GLUE...")
@click.option("--model", type=FILE, required=True, help="An .onnx or .ort model.")
@list_option(
    "--engine",
    "engines",
    "NAME,...",
    "For wasm: node (the default), chromium or firefox. Each build runs in each.",
)
@list_option("--ep", "eps", "NAME,...", "Also time each build that has this provider on it.")
@ep_options_option
@device_option
@web_package_option
@library_path_option
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="The size of a free dimension.")
@list_option("--batch", "batches", "SIZE,...", "Time each of these sizes of the inputs' first dimension.")
@click.option("--threads", type=click.IntRange(1, 256), default=1, show_default=True)
@click.option(
    "--seconds", type=click.IntRange(0, 86_400), default=10, show_default=True, help="Of timed runs."
)
@json_option
def command(
    files: tuple[Path, ...],
    model: Path,
    engines: tuple[str, ...],
    eps: tuple[str, ...],
    dims: tuple[str, ...],
    batches: tuple[str, ...],
    threads: int,
    seconds: int,
    as_json: bool,
    **run_flags: Any,
) -> None:
    """Time one model on several builds, against the first. A plugin runs in the first native runtime.

    \f
    A round is one run of each build, in rotating order, and four sets of fresh processes share the time. Each
    warms up with three runs, or an engine for 1.5 s. The clock is CPU time if all builds are native, on the
    CPU and on one thread. Otherwise it is the wall clock, with the copying of tensors. CUDA is also timed
    `bound`, with those kept on the card. An operator's time is each node's fastest of seven runs in the
    runtime's profiler.

    JSON: `model`, `threads`, and `results`, each with `name`, `batch`, `rounds`, `session_ms`,
    `first_run_ms`, `median_ms`, `quartiles_ms`, `operators_ms`, `placement`, `copy_nodes` and `device`. Its
    `ratio` to the first build is the geometric mean of each set's median, with `ratio_quartiles` over all
    rounds.
    """
    run = RunOptions(threads=threads, **run_flags)
    options = BenchOptions(
        engines, eps, dict(map(_dimension, dims)), list(map(_batch, batches)), seconds, run
    )
    report = bench(files, model, options, Cache.default(), make_reporter())
    if as_json:
        print_json(report.document)
        return
    titles = (
        "Build",
        "Batch",
        "Session ms",
        "First run ms",
        "Median ms",
        "Quartiles",
        "Ratio",
        "Quartiles",
        "Nodes",
    )
    rows = [titles, *map(_cells, report.results)]
    shown = [at for at in range(len(titles)) if any(row[at] for row in rows[1:])]
    click.echo(text_table([tuple(row[at] for at in shown) for row in rows]))
    for _, (first, *others) in groupby(report.results, lambda result: result.batch):
        for other in others:
            if differences := _differences(first.operators_ms or {}, other.operators_ms or {}):
                batch = f", at batch {other.batch}" if other.batch else ""
                click.echo("\n" + printable(f"{other.timing.name} against {first.timing.name}{batch}:"))
                click.echo(text_table([("Operator", "First's ms", "Its ms", "Difference"), *differences]))


def _differences(first: Mapping[str, float], other: Mapping[str, float]) -> list[tuple[str, ...]]:
    """The operators whose times differ most, and the rest together."""
    pairs = {name: (first.get(name, 0), other.get(name, 0)) for name in sorted({*first, *other})}
    ranked = sorted(pairs.items(), key=lambda item: -abs(item[1][1] - item[1][0]))
    if rest := [pair for _, pair in ranked[_OPERATORS_SHOWN:]]:
        ranked[_OPERATORS_SHOWN:] = [
            (f"{len(rest)} more", (sum(a for a, _ in rest), sum(b for _, b in rest)))
        ]
    return [(name, f"{a:.3f}", f"{b:.3f}", f"{b - a:+.3f}") for name, (a, b) in ranked]


def _cells(result: BenchResult) -> tuple[str, ...]:
    batch, timing, placement, *_ = result
    nodes = []
    if placement:
        nodes = [
            f"{count} {name.removesuffix('ExecutionProvider')}"
            for name, count in placement.nodes.most_common()
        ]
        nodes.append(f"{placement.copies} copies")
    return (
        timing.name,
        str(batch or ""),
        *(f"{ms:.2f}" for ms in (timing.session_ms, timing.first_run_ms, timing.median_ms)),
        "{:.2f} to {:.2f}".format(*timing.quartiles_ms),
        f"{timing.ratio:.3f}",
        "{:.3f} to {:.3f}".format(*timing.ratio_quartiles),
        ", ".join(nodes),
    )


def _batch(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InputError("usage", f"{text!r} is not a batch size.", "Write it like --batch 1,8,32.")
    return int(text)


def _dimension(text: str) -> tuple[str, int]:
    if not (found := re.fullmatch(r"\s*(.+?)\s*=\s*([1-9][0-9]{0,8})\s*", text)):
        raise InputError("usage", f"{text!r} is not a dimension with a size.", "Write it like --dim batch=8.")
    return found[1], int(found[2])
