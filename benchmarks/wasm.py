"""The size and latency of our WebAssembly builds: python -m benchmarks.wasm

It builds what the cache lacks. Each table is one interleaved run of `ortbuild bench` on one thread, and its
ratios are against its first row. Run it on an idle machine that has npm, Chromium and Firefox.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import onnx

from examples.depthwise.rewrite import fuse
from ortbuild.cli.progress import make_reporter
from ortbuild.cli.tables import text_table
from ortbuild.recipe.build_host import BuildHost
from ortbuild.toolchains.select import available_emscriptens
from ortbuild.util.cache import Cache
from ortbuild.verify.bench import Candidate, time_candidates
from ortbuild.verify.launch import open_runner
from ortbuild.verify.models import generate_inputs
from ortbuild.verify.options import RunOptions
from tests.references import networks
from tests.references.microsoft import (
    microsoft_glue,
)
from tests.references.minilm import MODELS, minilm
from tests.references.selections import SELECTIONS

_DEPTHWISE_SHAPES = ((1, 32, 112, 112), (1, 256, 28, 28), (1, 512, 14, 14), (1, 1024, 7, 7))


def _ortbuild(*arguments: str | Path) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-m", "ortbuild", *arguments, "--json"]))


def _sizes(files: dict[str, Path]) -> None:
    reports = {name: _ortbuild("size", file) for name, file in files.items()}
    first = next(iter(reports.values()))["bytes"]
    rows = [
        (
            name,
            f"{r['bytes']:,}",
            f"{r['bytes'] / first:.3f}",
            *(f"{r['compressed'][c]:,}" for c in ("gzip", "brotli")),
        )
        for name, r in reports.items()
    ]
    click.echo(text_table([("Module", "Bytes", "Ratio", "gzip", "Brotli"), *rows]) + "\n")


def _race(title: str, contenders: list[Candidate], seconds: float, sizes: dict[str, int]) -> None:
    reporter = make_reporter()
    with reporter.step(title):
        timings = time_candidates(
            contenders,
            lambda session: generate_inputs(session.inputs, sizes),
            reporter,
            seconds=seconds,
            threads=1,
            sets=2,
        )
    rows = [
        (t.name, f"{t.median_ms:.2f}", f"{t.ratio:.3f}", "{:.3f} to {:.3f}".format(*t.ratio_quartiles))
        for t in timings
    ]
    click.echo(text_table([(title, "ms", "Ratio", "Quartiles"), *rows]) + "\n")


def measure(folder: Path, seconds: float) -> None:
    def built(name: str) -> Path:
        return Path(_ortbuild("build", "--out", folder, *SELECTIONS[name])["archive"])

    def saved(name: str, model: onnx.ModelProto) -> Path:
        onnx.save(model, folder / f"{name}.onnx")
        return folder / f"{name}.onnx"

    files = {name: built(name) for name in SELECTIONS if name != "simd"}
    theirs = microsoft_glue()
    _sizes(
        {"Microsoft's": theirs.with_suffix(".wasm")} | {n: files[n] for n in ("threads", "scalar", "example")}
    )
    _sizes({"Microsoft's with JSEP": theirs.with_suffix(".jsep.wasm"), "gpu": files["gpu"]})
    ways = {
        "Microsoft's": (theirs, None, "cpu"),
        "SIMD and threads": (files["threads"], None, "cpu"),
        "Scalar": (files["scalar"], None, "cpu"),
        "Relaxed SIMD": (files["relaxed"], None, "cpu"),
        "XNNPACK": (files["example"], None, "xnnpack"),
        "In Chromium": (files["threads"], "chromium", "cpu"),
        "In Firefox": (files["threads"], "firefox", "cpu"),
        "Native": (files["native"], None, "cpu"),
        "example": (files["example"], None, "cpu"),
        "example again": (files["example"], None, "cpu"),
    }
    # One Node for all, that has relaxed SIMD.
    with_node = available_emscriptens(BuildHost.current(), Cache.default())[0]
    runners = {}
    for at, (name, (file, browser, ep)) in enumerate(ways.items()):
        options = RunOptions(emscripten=with_node, browser=browser, ep=ep, threads=1)
        with open_runner(file, folder / str(at) / "unpacked", options, Cache.default()) as runners[name]:
            pass
    pair, fused = runners.pop("example"), runners.pop("example again")
    models = {f"MiniLM {name}": minilm(name) for name in MODELS} | {
        "MobileNet": saved("net", networks.mobilenet())
    }
    for title, model in models.items():
        sizes = {"sequence_length": 128} if title.startswith("MiniLM") else {}
        _race(title, [Candidate(name, runner, model) for name, runner in runners.items()], seconds, sizes)
    for shape in _DEPTHWISE_SHAPES:
        # Several in a row, or copying the tensors in and out would take most of the time.
        chain = networks.depthwise(shape, count=8)
        both = [
            Candidate("Fused", fused, saved("fused", fuse(chain)[0])),
            Candidate("Conv, Relu", pair, saved("pair", chain)),
        ]
        _race(f"Depthwise {list(shape)}", both, seconds / 20, {})


@click.command(help=__doc__)
@click.option("--seconds", type=click.FloatRange(0, 3600), default=30.0, help="For each model.")
def main(seconds: float) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch), seconds)


if __name__ == "__main__":
    main()
