"""Convolutional models with seeded random weights, which take as long as trained ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Layer = tuple[int, int, int, bool]
"""Output channels, kernel size, stride, and whether it is depthwise."""


class Builder:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def constant(self, array: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, shape: int | Sequence[int], scale: float = 1.0, mean: float = 0.0) -> str:
        return self.constant(self.random.normal(mean, scale, shape).astype(np.float32))

    def node(
        self, operator: str, *inputs: str, scope: str = "", outputs: Sequence[str] = (), **attributes: Any
    ) -> str:
        name = f"{scope}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, outputs or [name], name, **attributes))
        return self.nodes[-1].output[0]

    def model(
        self, inputs: Sequence[Any], outputs: Sequence[Any], domains: Sequence[str] = ()
    ) -> onnx.ModelProto:
        given, results = (
            [helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)
        )
        opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
        graph = helper.make_graph(self.nodes, "model", given, results, self.weights)
        return helper.make_model(graph, ir_version=8, opset_imports=opsets)


def resnet(depth: int = 18) -> onnx.ModelProto:
    """ResNet-18 or ResNet-50, with its batch normalizations left for the optimizer to fold."""
    b = Builder()

    def convolved(x: str, inner: int, outer: int, size: int, stride: int) -> str:
        weights = b.normal((outer, inner, size, size), (1 / (inner * size * size)) ** 0.5)
        x = b.node("Conv", x, weights, strides=[stride] * 2, pads=[size // 2] * 4)
        return b.node("BatchNormalization", x, *(b.normal(outer, 0.1, mean) for mean in (1, 0, 0, 1)))

    def active(x: str, inner: int, outer: int, size: int, stride: int) -> str:
        return b.node("Relu", convolved(x, inner, outer, size, stride))

    x, inner = (
        b.node("MaxPool", active("image", 3, 64, 7, 2), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
        64,
    )
    for stage, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            if depth == 18:
                outer = width
                y = convolved(active(x, inner, width, 3, stride), width, outer, 3, 1)
            else:
                outer = 4 * width
                y = convolved(
                    active(active(x, inner, width, 1, 1), width, width, 3, stride), width, outer, 1, 1
                )
            shortcut = x if inner == outer else convolved(x, inner, outer, 1, stride)
            x, inner = b.node("Relu", b.node("Add", y, shortcut)), outer
    x = b.node("Flatten", b.node("GlobalAveragePool", x))
    b.node("Gemm", x, b.normal((1000, inner), 0.04), b.normal(1000, 0.1), transB=1, outputs=["scores"])
    return b.model(
        [("image", TensorProto.FLOAT, ("batch", 3, 224, 224))],
        [("scores", TensorProto.FLOAT, ("batch", 1000))],
    )


def convolutions(shape: Sequence[int], layers: Sequence[Layer], seed: int = 0) -> onnx.ModelProto:
    """A chain of Conv and Relu on an input of this shape."""
    random = np.random.default_rng(seed)
    nodes, weights, value, channels = [], [], "image", shape[1]
    for index, (filters, size, stride, depthwise) in enumerate(layers):
        depth = 1 if depthwise else channels
        kernel = random.normal(0, (2 / (depth * size * size)) ** 0.5, (filters, depth, size, size))
        for name, array in ((f"w{index}", kernel), (f"b{index}", random.normal(0, 0.1, filters))):
            weights.append(numpy_helper.from_array(array.astype(np.float32), name))
        inputs, group = [value, f"w{index}", f"b{index}"], channels // depth
        nodes.append(
            helper.make_node(
                "Conv", inputs, [f"c{index}"], group=group, strides=[stride] * 2, pads=[size // 2] * 4
            )
        )
        value, channels = f"r{index}", filters
        nodes.append(helper.make_node("Relu", [f"c{index}"], [value]))
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, shape)
    result = helper.make_tensor_value_info(value, TensorProto.FLOAT, [None] * 4)
    graph = helper.make_graph(nodes, "convolutions", [image], [result], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def mobilenet() -> onnx.ModelProto:
    """The convolutions of MobileNet V1, on 224 by 224 pixels."""
    layers: list[Layer] = [(32, 3, 2, False)]
    blocks = [
        (64, 1),
        (128, 2),
        (128, 1),
        (256, 2),
        (256, 1),
        (512, 2),
        *[(512, 1)] * 5,
        (1024, 2),
        (1024, 1),
    ]
    for channels, stride in blocks:
        layers += [(layers[-1][0], 3, stride, True), (channels, 1, 1, False)]
    return convolutions((1, 3, 224, 224), layers)


def depthwise(shape: Sequence[int], count: int = 1, seed: int = 0) -> onnx.ModelProto:
    return convolutions(shape, [(shape[1], 3, 1, True)] * count, seed)
