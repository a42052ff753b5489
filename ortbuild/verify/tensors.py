"""Values to and from numpy and ONNX's test data files, and how two of them differ."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from ortbuild.util.errors import InputError
from ortbuild.verify.values import STRING, Port, Tensor, Tolerance, UnsupportedValue, Value

_PROTOS: dict[str, Any] = {
    "tensor": TensorProto,
    "sequence": onnx.SequenceProto,
    "optional": onnx.OptionalProto,
}
# A correct result may be off by one unit in the last place, which is more than the usual tolerance.
_EPSILON: dict[int, float] = {TensorProto.FLOAT16: 2.0**-10, TensorProto.BFLOAT16: 2.0**-7}


def is_float(element_type: int) -> bool:
    return any(word in TensorProto.DataType.Name(element_type) for word in ("FLOAT", "DOUBLE", "COMPLEX"))


def from_array(array: NDArray[Any]) -> Tensor:
    proto = numpy_helper.from_array(array)
    data = tuple(proto.string_data) if proto.data_type == STRING else proto.raw_data
    return Tensor(proto.data_type, tuple(proto.dims), data)


def to_array(tensor: Tensor) -> NDArray[Any]:
    if isinstance(tensor.data, tuple):
        return np.array(tensor.data, dtype=object).reshape(tensor.shape)
    proto = TensorProto(data_type=tensor.element_type, dims=tensor.shape, raw_data=tensor.data)
    return numpy_helper.to_array(proto)


def read_value(path: Path, port: Port) -> Value:
    """An `input_N.pb` or `output_N.pb`. The file does not say what kind of value it holds; the port does."""
    if port.kind not in _PROTOS:
        raise UnsupportedValue(f"{port.name} is of the kind {port.kind!r}, which cannot be read from a file")
    try:
        value = _from_proto(_PROTOS[port.kind].FromString(path.read_bytes()))
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            "bad-test-data",
            f"{path} does not hold an ONNX {port.kind}: {error}",
            "Write it with onnx.numpy_helper.from_array(array).SerializeToString().",
        ) from error
    # Older ONNX releases wrote bfloat16 test data as uint16.
    is_bfloat16 = port.element_type == TensorProto.BFLOAT16
    if is_bfloat16 and isinstance(value, Tensor) and value.element_type == TensorProto.UINT16:
        return replace(value, element_type=port.element_type)
    return value


def _from_proto(proto: TensorProto | onnx.SequenceProto | onnx.OptionalProto) -> Value:
    if isinstance(proto, TensorProto):
        if proto.data_location == TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return from_array(numpy_helper.to_array(proto))
    if isinstance(proto, onnx.SequenceProto):
        if proto.map_values or proto.sparse_tensor_values:
            raise UnsupportedValue("a sequence of maps or sparse tensors cannot be read from a file")
        return [*map(_from_proto, proto.tensor_values), *map(_from_proto, proto.sequence_values)]
    if proto.HasField("tensor_value"):
        return _from_proto(proto.tensor_value)
    return _from_proto(proto.sequence_value) if proto.HasField("sequence_value") else None


def first_difference(
    ports: Sequence[Port], actual: Sequence[Value], expected: Sequence[Value], tolerance: Tolerance
) -> str | None:
    """How a model's outputs differ from the expected ones, or None if they agree."""
    if len(actual) != len(expected):
        return f"{len(actual)} outputs, not {len(expected)}"
    for port, value, expected_value in zip(ports, actual, expected, strict=True):
        if found := difference(value, expected_value, tolerance):
            return f"output {port.name!r}: {found}"
    return None


def difference(actual: Value, expected: Value, tolerance: Tolerance) -> str | None:
    if _describe_type(actual) != _describe_type(expected):
        return f"{_describe_type(actual)}, not {_describe_type(expected)}"
    if isinstance(actual, list) and isinstance(expected, list):
        found = (difference(a, b, tolerance) for a, b in zip(actual, expected, strict=True))
        return next((f"item {index}: {text}" for index, text in enumerate(found) if text), None)
    if not isinstance(actual, Tensor) or not isinstance(expected, Tensor) or actual.data == expected.data:
        return None
    values, exact = to_array(actual).ravel(), to_array(expected).ravel()
    if is_float(actual.element_type):
        wide = np.complex128 if np.iscomplexobj(values) else np.float64
        rtol = max(tolerance.rtol, _EPSILON.get(actual.element_type, 0))
        exact_wide = exact.astype(wide)
        atol = tolerance.atol + tolerance.peak * np.abs(exact_wide[np.isfinite(exact_wide)]).max(initial=0)
        close = np.isclose(values.astype(wide), exact_wide, rtol, atol, equal_nan=True)
    else:
        close = values == exact
    wrong = np.flatnonzero(~close)
    if not wrong.size:
        return None
    at = wrong[0]
    return f"{wrong.size} of {values.size} values differ, first at {at}: {values[at]!s}, not {exact[at]!s}"


def _describe_type(value: Value) -> str:
    if isinstance(value, Tensor):
        return f"{TensorProto.DataType.Name(value.element_type).lower()}{list(value.shape)}"
    return "no value" if value is None else f"a sequence of {len(value)}"
