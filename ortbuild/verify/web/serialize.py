"""Models and values, as they pass to and from JavaScript."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto

from ortbuild.model.graph import ELEMENT_BITS
from ortbuild.model.ort_format import read_ort
from ortbuild.verify.values import STRING, Port, Session, Tensor, UnsupportedValue, Value

_NAMES = {TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"} | {
    TensorProto.DataType.Value(name.upper()): name
    for name in (
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (4, 8, 16, 32, 64)),
        *("float16", "bool", "string"),
    )
}
_NUMBERS = {name: number for number, name in _NAMES.items()}


@dataclass(frozen=True)
class ModelInfo:
    """What is read from the model file, as a module reports only the names of inputs and outputs."""

    declared: Mapping[str, Port]
    weights: tuple[str, ...]
    """The paths of its external data."""

    def ports(self, names: Iterable[str]) -> tuple[Port, ...]:
        ports = tuple(self.declared.get(name, Port(name, "tensor")) for name in names)
        for port in ports:
            if port.kind != "tensor" or (port.element_type and port.element_type not in _NAMES):
                raise UnsupportedValue(f"JavaScript cannot hold a value of the type of {port.name!r}")
        return ports


def onnx_model_info(model: bytes) -> ModelInfo:
    try:
        graph = onnx.ModelProto.FromString(model).graph
    except DecodeError:
        return ModelInfo({}, ())
    locations = {e.value for tensor in graph.initializer for e in tensor.external_data if e.key == "location"}
    return ModelInfo(
        {value.name: _port(value) for value in (*graph.output, *graph.input)}, tuple(sorted(locations))
    )


def ort_model_info(model: Path) -> ModelInfo:
    graph, numbers = read_ort(model).graph, list(ELEMENT_BITS)
    ports = {}
    for name in (*graph.outputs, *graph.inputs):
        if type := graph.types.get(name):
            shape = tuple("" if size == "?" else size for size in type.shape or ())
            ports[name] = (
                Port(name, "tensor", numbers.index(type.name), shape)
                if type.is_tensor
                else Port(name, "unknown")
            )
    return ModelInfo(ports, ())


def _port(value: onnx.ValueInfoProto) -> Port:
    # An output need not state its type.
    if value.type.WhichOneof("value") not in ("tensor_type", None):
        return Port(value.name, "unknown")
    tensor = value.type.tensor_type
    shape = tuple(
        size.dim_value if size.HasField("dim_value") else size.dim_param for size in tensor.shape.dim
    )
    return Port(value.name, "tensor", tensor.elem_type, shape)


def to_message(session: Session, feeds: Mapping[str, Value]) -> tuple[dict[str, object], list[bytes]]:
    tensors: dict[str, object] = {}
    buffers: list[bytes] = []
    for name, value in feeds.items():
        if not isinstance(value, Tensor) or value.element_type not in _NAMES:
            raise UnsupportedValue(f"JavaScript cannot hold a value of the type of {name!r}")
        layout = {"type": _NAMES[value.element_type], "dims": value.shape}
        if isinstance(value.data, tuple):
            tensors[name] = layout | {"strings": [text.decode(errors="replace") for text in value.data]}
        else:
            tensors[name] = layout | {"buffer": len(buffers)}
            buffers.append(value.data)
    return {"handle": session.handle, "feeds": tensors}, buffers


def from_message(tensor: Mapping[str, Any], buffers: Sequence[bytes]) -> Tensor:
    number = _NUMBERS[tensor["type"]]
    data = (
        tuple(text.encode() for text in tensor["strings"]) if number == STRING else buffers[tensor["buffer"]]
    )
    return Tensor(number, tuple(tensor["dims"]), data)
