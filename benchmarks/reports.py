"""How long `size` and `model` take, and in how much memory: `python -m benchmarks.reports ARCHIVE...`."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import onnx
from onnx import TensorProto, helper

from ortbuild.cli.tables import text_table
from tests.references.minilm import minilm

_RUNS = 3
_MATRIX = 4096
_MATRICES = 32


def _measured(name: str, *arguments: str | Path) -> list[str]:
    seconds, memory = [], 0
    for _ in range(_RUNS):
        started = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "ortbuild", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"ortbuild {arguments} failed")
        seconds.append(time.perf_counter() - started)
        memory = max(memory, usage.ru_maxrss)
    return [name, f"{statistics.median(seconds):.2f}", f"{memory * 1024 / 1e6:.0f}"]


def _with_external_weights(folder: Path) -> Path:
    """Over 2 GB of them, in a sparse file."""
    size, nodes, weights = 4 * _MATRIX**2, [], []
    for index in range(_MATRICES):
        weight = TensorProto(name=f"w{index}", dims=[_MATRIX] * 2, data_type=TensorProto.FLOAT)
        weight.data_location = TensorProto.EXTERNAL
        for key, value in (("location", "weights"), ("offset", index * size), ("length", size)):
            weight.external_data.add(key=key, value=str(value))
        weights.append(weight)
        nodes.append(helper.make_node("MatMul", [f"x{index}", weight.name], [f"x{index + 1}"]))
    with (folder / "weights").open("wb") as file:
        file.truncate(_MATRICES * size)
    first, last = [
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, [1, _MATRIX])] for n in (0, _MATRICES)
    ]
    path = folder / "large.onnx"
    path.write_bytes(
        helper.make_model(helper.make_graph(nodes, "large", first, last, weights)).SerializeToString()
    )
    return path


def _repeated(times: int, folder: Path) -> tuple[Path, int]:
    """MiniLM's nodes so many times over, on the same weights, which stay in a file of their own."""
    model = onnx.load(minilm("fp32"))
    nodes = list(model.graph.node)
    made = {name for node in nodes for name in node.output}
    for copy in range(1, times):
        for node in nodes:
            twin = model.graph.node.add()
            twin.CopyFrom(node)
            twin.name += f".{copy}"
            for names in (twin.input, twin.output):
                names[:] = [f"{name}.{copy}" if name in made else name for name in names]
    path = folder / f"{times}.onnx"
    onnx.save(model, path, save_as_external_data=True, location=f"{times}.data")
    return path, len(model.graph.node)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archives", type=Path, nargs="+", help="The models are checked against the first.")
    archives = parser.parse_args().archives
    rows = [
        ["Command", "Seconds", "MB"],
        *(_measured(f"size {each.name}", "size", each) for each in archives),
    ]
    with tempfile.TemporaryDirectory() as name:
        rows.append(
            _measured("inspect, 2.1 GB of weights", "model", "inspect", _with_external_weights(Path(name)))
        )
        for times in (1, 10, 100):
            model, nodes = _repeated(times, Path(name))
            for command in (("inspect",), ("graph",), ("check", "--against", archives[0])):
                rows.append(_measured(f"{command[0]}, {nodes:,} nodes", "model", *command, model))
    print(text_table(rows))


if __name__ == "__main__":
    main()
