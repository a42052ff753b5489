"""MiniLM's latency with one of our builds, as a ratio against Microsoft's library.

    python -m benchmarks.latency ARCHIVE|LIBRARY [--seconds 20] [--threads 1] [--json]

It is `ortbuild bench` with real token ids.
"""

from __future__ import annotations

import json
import tempfile
from dataclasses import asdict
from pathlib import Path

import click

from ortbuild.util.cache import Cache
from ortbuild.util.errors import OrtbuildError
from ortbuild.util.reporter import Reporter
from ortbuild.verify.bench import Candidate, time_candidates
from ortbuild.verify.launch import open_runner
from ortbuild.verify.options import RunOptions
from tests.references.microsoft import (
    microsoft_library,
)
from tests.references.minilm import MODELS, minilm, sentences

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("build", type=_FILE)
@click.option("--reference", type=_FILE, help="An archive or library, in place of Microsoft's.")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=20.0, help="For each model.")
@click.option("--threads", type=click.IntRange(1), default=1)
@click.option("--tokens", type=click.IntRange(2, 512), default=128)
@click.option("--json", "as_json", is_flag=True)
def main(
    build: Path, reference: Path | None, seconds: float, threads: int, tokens: int, as_json: bool
) -> None:
    files = {"reference": reference or microsoft_library(), "ours": build}
    options, feeds, results = RunOptions(threads=threads), sentences(1, tokens), {}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            runners = {
                side: open_runner(file, Path(scratch, side), options, Cache.default())
                for side, file in files.items()
            }
            for name in MODELS:
                contenders = [Candidate(side, runner, minilm(name)) for side, runner in runners.items()]
                results[name] = time_candidates(
                    contenders, lambda _: feeds, Reporter(), seconds=seconds, threads=threads
                )
        except OrtbuildError as error:
            raise click.ClickException(str(error)) from error
    if as_json:
        models = {name: list(map(asdict, timings)) for name, timings in results.items()}
        click.echo(json.dumps({"threads": threads, "tokens": tokens, "models": models}, indent=2))
        return
    for name, (theirs, ours) in results.items():
        low, high = ours.ratio_quartiles
        click.echo(
            f"{name:<10} {ours.ratio:.3f} times the reference ({ours.median_ms:.2f} ms against "
            f"{theirs.median_ms:.2f}); quartiles of {ours.rounds} rounds {low:.3f} to {high:.3f}"
        )


if __name__ == "__main__":
    main()
