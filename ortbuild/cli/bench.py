"""`ortbuild bench`: the latency of builds and engines, side by side."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ortbuild.cli.options import (
    comma_separated,
    json_option,
    library_path_option,
    print_json,
    web_package_option,
)
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.tables import text_table
from ortbuild.recipe.names import advice, provider_on
from ortbuild.util.cache import Cache
from ortbuild.util.errors import InputError
from ortbuild.verify.options import BROWSERS, RunOptions
from ortbuild.verify.values import Placement, Session, Value

if TYPE_CHECKING:
    from ortbuild.verify.bench import Timing

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_ENGINES = ("node", *BROWSERS)


@click.command("bench")
@click.argument("files", type=_FILE, nargs=-1, required=True, metavar="ARCHIVE|LIBRARY|GLUE...")
@click.option("--model", type=_FILE, required=True, help="An .onnx or .ort model.")
@click.option(
    "--engine",
    "engines",
    multiple=True,
    metavar="NAME,...",
    callback=comma_separated,
    help="For wasm: node (the default), chromium or firefox. Each build runs in each.",
)
@click.option(
    "--ep",
    "eps",
    multiple=True,
    metavar="NAME,...",
    callback=comma_separated,
    help="Also time each build that has this provider on it.",
)
@web_package_option
@library_path_option
@click.option("--dim", "dims", multiple=True, metavar="NAME=SIZE", help="The size of a free dimension.")
@click.option(
    "--batch",
    "batches",
    multiple=True,
    metavar="SIZE,...",
    callback=comma_separated,
    help="Time each of these sizes of the inputs' first dimension.",
)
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
    web_package: Path | None,
    library_path: tuple[Path, ...],
    dims: tuple[str, ...],
    batches: tuple[str, ...],
    threads: int,
    seconds: int,
    as_json: bool,
) -> None:
    """Time one model on several builds, against the first."""
    from ortbuild.model.read import read_model
    from ortbuild.verify.bench import Candidate, place, time_candidates
    from ortbuild.verify.launch import open_runner, scratch_folder
    from ortbuild.verify.models import first_sample

    sizes = dict(map(_dimension, dims))
    counts: list[int | None] = [*dict.fromkeys(map(_batch, batches))] or [None]
    read_model(model)
    ways = list(
        _ways(
            files,
            engines,
            eps,
            RunOptions(web_package=web_package, library_path=library_path, threads=threads),
        )
    )
    cache, reporter = Cache.default(), make_reporter()
    with (
        scratch_folder(cache, f"bench-{os.getpid()}", reporter) as scratch,
        reporter.step(f"Time {model}"),
        ExitStack() as stack,
    ):
        contenders = [
            Candidate(name, stack.enter_context(open_runner(file, scratch / str(at), options, cache)), model)
            for at, (name, file, options) in enumerate(ways)
        ]
        results = []
        for batch in counts:

            def inputs(session: Session, batch: int | None = batch) -> Mapping[str, Value]:
                return first_sample(model, session, sizes, batch).feeds

            timings = time_candidates(contenders, inputs, reporter, seconds=seconds, threads=threads)
            results += [
                _Result(batch, timing, place(each, inputs))
                for each, timing in zip(contenders, timings, strict=True)
            ]
    if as_json:
        print_json({"model": model, "threads": threads, "results": [each.document for each in results]})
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
    rows = [titles, *(each.cells for each in results)]
    shown = [at for at in range(len(titles)) if any(row[at] for row in rows[1:])]
    click.echo(text_table([tuple(row[at] for at in shown) for row in rows]))


@dataclass(frozen=True)
class _Result:
    batch: int | None
    timing: Timing
    placement: Placement | None

    @property
    def document(self) -> dict[str, object]:
        placed = self.placement
        return asdict(self.timing) | {
            "batch": self.batch,
            "placement": placed and placed.operators,
            "copy_nodes": placed and placed.copies,
        }

    @property
    def cells(self) -> tuple[str, ...]:
        timing, placed = self.timing, self.placement
        nodes = (
            [
                *(
                    f"{count} {name.removesuffix('ExecutionProvider')}"
                    for name, count in placed.nodes.most_common()
                ),
                f"{placed.copies} copies",
            ]
            if placed
            else []
        )
        return (
            timing.name,
            str(self.batch or ""),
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


def _ways(
    files: Sequence[Path], engines: Sequence[str], eps: Sequence[str], options: RunOptions
) -> Iterator[tuple[str, Path, RunOptions]]:
    """Each file with each engine and provider that applies to it, and a name for that."""
    from ortbuild.archive.read import read_record
    from ortbuild.recipe.tables import tables
    from ortbuild.verify.launch import is_archive, is_glue

    engines = list(dict.fromkeys(name.lower() for name in engines))
    if unknown := [name for name in engines if name not in _ENGINES]:
        raise InputError(
            "usage", f"There is no engine {unknown[0]!r}.", advice(unknown[0], {n: n for n in _ENGINES})
        )
    records = [read_record(file) if is_archive(file) else None for file in files]
    for ep in eps:
        is_offered = any(provider_on(record.platform, ep) in record.eps for record in records if record)
        if not is_offered and provider_on("", ep) != "cpu":
            raise InputError("usage", f"No archive here has {ep}.", f"Leave out --ep {ep}.")
    for file, record in zip(files, records, strict=True):
        name = f"{record.variant}-{record.id[:6]}" if record else str(file)
        asked = (provider_on(record.platform, ep) for ep in eps) if record else ()
        wanted = list(dict.fromkeys(["cpu", *(ep for ep in asked if record and ep in record.eps)]))
        if not (is_glue(file) or (record and record.wasm)):
            for ep in wanted:
                yield name + ("" if ep == "cpu" else f" on {ep}"), file, replace(options, ep=ep)
                if tables().eps[ep].memory:
                    yield f"{name} on {ep}, bound", file, replace(options, ep=ep, bound=True)
            continue
        package = None if record and not record.glue else options.web_package
        for engine in engines or ["node"]:
            browser = None if engine == "node" else engine
            for ep in wanted:
                label = f"{name} in {engine}" + ("" if ep == "cpu" else f" on {ep}")
                yield label, file, replace(options, browser=browser, ep=ep, web_package=package)
