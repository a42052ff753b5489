"""MiniLM's latency with one of our builds, as a ratio against Microsoft's library.

    python -m benchmarks.latency ARCHIVE|LIBRARY [--seconds 20] [--threads 1] [--json]

Both run through the same runner. A round is one run of each, back to back and in alternating order, so
that other load on the machine meets both alike. The result is the median ratio over rounds. Several pairs
of processes take turns, since where a process's memory happens to lie can shift it for its whole life.
With one thread the clock is CPU time, which stands still while another program has the core.
"""

from __future__ import annotations

import importlib.util
import json
import statistics
import tempfile
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import click
import numpy as np
from huggingface_hub import hf_hub_download

from ortbuild.errors import OrtbuildError
from ortbuild.verify.opening import open_library
from ortbuild.verify.runner import Runner
from ortbuild.verify.tensors import from_array
from ortbuild.verify.values import LibraryError, Value

MODELS = {"fp32": "onnx/model.onnx", "quantized": "onnx/model_quantized.onnx"}
_PROCESS_PAIRS = 4

Round = tuple[float, float]
"""The seconds of our run, and of the reference's."""


@dataclass(frozen=True)
class Result:
    ratio: float
    """Ours over the reference, so below 1 is faster."""
    quartiles: tuple[float, float]
    by_process: tuple[float, ...]
    ours_ms: float
    reference_ms: float
    rounds: int


def microsoft_library() -> Path:
    """The shared library in the `onnxruntime` wheel, found without importing it."""
    spec = importlib.util.find_spec("onnxruntime")
    found = sorted(Path(spec.origin).parent.glob("capi/libonnxruntime.*")) if spec and spec.origin else []
    if not found:
        raise click.ClickException("Microsoft's library is missing. Run `pip install onnxruntime==1.21.0`.")
    return found[0]


def minilm(name: str) -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", MODELS[name]))


def sentences(count: int, tokens: int) -> dict[str, Value]:
    """Seeded word pieces between BERT's start and end marks."""
    ids = np.random.default_rng(0).integers(1000, 30_000, (count, tokens), np.int64)
    ids[:, 0], ids[:, -1] = 101, 102
    arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {name: from_array(array) for name, array in arrays.items()}


def race(
    libraries: tuple[Path, Path], model: Path, feeds: Mapping[str, Value], threads: int, seconds: float
) -> list[Round]:
    """Rounds from one fresh pair of processes."""
    with (
        Runner(libraries[0], threads=threads) as ours,
        Runner(libraries[1], threads=threads) as theirs,
        ours.open(model) as our_session,
        theirs.open(model) as their_session,
    ):
        sides = ((ours, our_session), (theirs, their_session))
        rounds: list[Round] = []
        deadline = time.monotonic() + seconds
        while len(rounds) < 4 or time.monotonic() < deadline:
            taken = [0.0, 0.0]
            for side in (0, 1) if len(rounds) % 2 else (1, 0):
                runner, session = sides[side]
                taken[side] = runner.time(session, feeds, cpu=threads == 1)
            rounds.append((taken[0], taken[1]))
    return rounds[2:]  # The first two fill the arenas.


def summarize(races: list[list[Round]]) -> Result:
    rounds = [each for race in races for each in race]
    low, middle, high = statistics.quantiles([ours / theirs for ours, theirs in rounds], n=4)
    return Result(
        ratio=middle,
        quartiles=(low, high),
        by_process=tuple(statistics.median(ours / theirs for ours, theirs in race) for race in races),
        ours_ms=1000 * statistics.median(ours for ours, _ in rounds),
        reference_ms=1000 * statistics.median(theirs for _, theirs in rounds),
        rounds=len(rounds),
    )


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
    results = {}
    with tempfile.TemporaryDirectory() as scratch:
        try:
            ours = open_library(build, Path(scratch, "ours"))
            theirs = open_library(reference or microsoft_library(), Path(scratch, "theirs"))
            for name in MODELS:
                setting = ((ours, theirs), minilm(name), sentences(1, tokens), threads)
                races = [race(*setting, seconds / _PROCESS_PAIRS) for _ in range(_PROCESS_PAIRS)]
                results[name] = summarize(races)
        except (OrtbuildError, LibraryError) as error:
            raise click.ClickException(str(error)) from error
    if as_json:
        models = {name: asdict(result) for name, result in results.items()}
        click.echo(json.dumps({"threads": threads, "tokens": tokens, "models": models}, indent=2))
        return
    for name, result in results.items():
        click.echo(
            f"{name:<10} {result.ratio:.3f} times the reference ({result.ours_ms:.2f} ms against "
            f"{result.reference_ms:.2f}); quartiles of {result.rounds} rounds {result.quartiles[0]:.3f} to "
            f"{result.quartiles[1]:.3f}; "
            f"by process {min(result.by_process):.3f} to {max(result.by_process):.3f}"
        )


if __name__ == "__main__":
    main()
