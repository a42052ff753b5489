"""A small built-in model, whose expected outputs numpy computes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ortbuild.checks.result import Check
from ortbuild.verify.values import LibraryError, ModelRunner, Refused, Tensor

MODEL = Path(__file__).with_name("known_answers.onnx")
_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int32": 6}
_Arrays = dict[str, NDArray[Any]]


def sample_inputs() -> _Arrays:
    random = np.random.default_rng(0)
    floats = {"image": (1, 4, 10, 10), "filters": (8, 4, 3, 3), "weights": (64, 256), "scale": (256,)}
    integers = {"left": (16, 96), "right": (96, 24)}
    arrays: _Arrays = {name: random.standard_normal(shape, np.float32) for name, shape in floats.items()}
    return arrays | {name: random.integers(0, 256, shape, np.uint8) for name, shape in integers.items()}


def _expected_outputs(inputs: _Arrays) -> _Arrays:
    image = inputs["image"][0].astype(np.float64)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (1, 2))
    convolved = np.einsum("chwij,fcij->fhw", windows, inputs["filters"])
    mixed = np.maximum(convolved, 0).reshape(8, 64) @ inputs["weights"]
    normal = (mixed - mixed.mean(1, keepdims=True)) / np.sqrt(mixed.var(1, keepdims=True) + 1e-5)
    powers = np.exp(normal * inputs["scale"])
    return {
        "scores": (powers / powers.sum(1, keepdims=True)).astype(np.float32),
        "products": inputs["left"].astype(np.int32) @ inputs["right"].astype(np.int32),
    }


def wrong_outputs(actual: Mapping[str, NDArray[Any]]) -> str | None:
    """Which outputs for the sample inputs are not numpy's, if any."""

    def matches(value: NDArray[Any] | None, expected: NDArray[Any]) -> bool:
        if value is None or (value.dtype, value.shape) != (expected.dtype, expected.shape):
            return False
        return np.allclose(value, expected, 1e-3 if expected.dtype.kind == "f" else 0, atol=0)

    expected = _expected_outputs(sample_inputs())
    wrong = [name for name in expected if not matches(actual.get(name), expected[name])]
    return f"wrong {' and '.join(wrong)} from the built-in model" if wrong else None


def _as_array(value: object) -> NDArray[Any]:
    """An empty one for any value that this model cannot give."""
    types = {number: name for name, number in _ELEMENT_TYPES.items()}
    if not isinstance(value, Tensor) or not isinstance(value.data, bytes) or value.element_type not in types:
        return np.empty(0)
    return np.frombuffer(value.data, types[value.element_type]).reshape(value.shape)


def _check_error_handling(runner: ModelRunner) -> str | None:
    """ONNX's checker throws on an unknown operator. A library without unwind tables then crashes."""
    try:
        with runner.open(MODEL.read_bytes().replace(b"Softmax", b"Unknown")):
            return "it accepted a model with an unknown operator"
    except Refused:
        return None
    except LibraryError as error:
        return f"a model with an unknown operator should give an error, but {error}"


def check_known_answers(runner: ModelRunner, *, has_exceptions: bool) -> Check:
    """A built-in model with a convolution, float and integer matrix products, layer normalization and softmax
    gives numpy's answers. With exceptions, a broken copy must give an error and no crash.
    """
    inputs = sample_inputs()
    feeds = {name: Tensor(_ELEMENT_TYPES[a.dtype.name], a.shape, a.tobytes()) for name, a in inputs.items()}
    try:
        with runner.open(MODEL.read_bytes()) as session:
            outputs = runner.run(session, feeds)
    except LibraryError as error:
        return Check("known-answers", "failed", str(error))
    actual = {port.name: _as_array(value) for port, value in zip(session.outputs, outputs, strict=True)}
    if wrong := wrong_outputs(actual):
        return Check("known-answers", "failed", wrong)
    if has_exceptions and (failure := _check_error_handling(runner)):
        return Check("known-answers", "failed", failure)
    return Check("known-answers", "passed", "a session from bytes gives numpy's answers, float and integer")
