"""The node cases of the installed `onnx` package, as files. From 1.23 on, ONNX ships only their code."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from ortbuild.util.cache import Cache
from ortbuild.util.files import replacing
from ortbuild.util.reporter import Reporter

_WRITERS: dict[str | None, Any] = {
    "map_type": numpy_helper.from_dict,
    "sequence_type": numpy_helper.from_list,
    "optional_type": numpy_helper.from_optional,
    "tensor_type": lambda value: numpy_helper.from_array(np.asarray(value)),
}


@contextmanager
def installed_cases(cache: Cache, reporter: Reporter) -> Iterator[Path]:
    """A folder with one folder for each case."""
    shipped = Path(onnx.__file__).parent / "backend/test/data/node"
    if shipped.is_dir():
        yield shipped
        return
    with cache.locked("work", f"node-cases-{onnx.__version__}", reporter) as folder:
        if not folder.is_dir():
            with (
                reporter.step(f"Generate the cases of onnx {onnx.__version__}"),
                replacing(folder) as scratch,
            ):
                _generate(scratch)
        yield folder


def _generate(into: Path) -> None:
    from onnx.backend.test.loader import load_model_tests  # Slow to import.

    # Some cases overflow or divide by zero on purpose.
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    for case in cases:
        assert case.model and case.data_sets
        write_case(into / case.name, case.model, case.data_sets)


def write_case(
    folder: Path, model: onnx.ModelProto, data_sets: Sequence[tuple[Sequence[Any], Sequence[Any]]]
) -> None:
    """In ONNX's layout for test data."""
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for number, (inputs, outputs) in enumerate(data_sets):
        (data := folder / f"test_data_set_{number}").mkdir(exist_ok=True)
        for side, ports, values in (
            ("input", model.graph.input, inputs),
            ("output", model.graph.output, outputs),
        ):
            for index, (port, value) in enumerate(zip(ports, values, strict=False)):
                is_proto = isinstance(value, onnx.TensorProto)
                proto = value if is_proto else _WRITERS[port.type.WhichOneof("value")](value)
                (data / f"{side}_{index}.pb").write_bytes(proto.SerializeToString())
