"""Which provider would take each node of a model, going by operator, version and type."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field

from ortbuild.model.graph import DEPTH_LIMIT, ONNX, Graph, Model, Node
from ortbuild.recipe.kernels import ANY_DOMAIN, Kernel
from ortbuild.recipe.tables import tables

_CPU = "cpu"
_CHANNELS_LAST = "com.ms.internal.nhwc"


@dataclass(frozen=True)
class NodePlacement:
    node: str
    operator: str
    opset: int
    providers: tuple[str, ...]
    """Those that can take it, best first."""
    why_not: str | None = None


@dataclass(frozen=True)
class Crossing:
    value: str
    type: str
    bytes: int | None
    source: str
    target: str
    node: str
    """The first that reads it on the other side."""


@dataclass
class Coverage:
    placements: list[NodePlacement] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)


class _KernelIndex:
    """One provider's kernels."""

    def __init__(self, ep: str, kernels: Iterable[Kernel]) -> None:
        self._is_cpu = ep == _CPU
        self._kernels: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            self._kernels[kernel.operator].append(kernel)

    def refusal(self, domain: str, operator: str, opset: int, types: frozenset[str] | None) -> str | None:
        # The runtime turns a node's layout for a provider that wants its channels last.
        domains = (domain,) if self._is_cpu else (domain, ANY_DOMAIN, _CHANNELS_LAST)
        named = [kernel for kernel in self._kernels.get(operator, ()) if kernel.domain in domains]
        timely = [kernel for kernel in named if kernel.has_version(opset)]
        if not timely:
            return f"no kernel for opset {opset}" if named else "no kernel"
        if types and self._is_cpu and "float16" in types:
            types |= {"float"}  # The runtime casts around a kernel for floats.
        if types is None or any(kernel.type is None or kernel.type in types for kernel in timely):
            return None
        return f"no kernel for {' or '.join(sorted(types))}"


def cover(model: Model, kernels: Mapping[str, Sequence[Kernel]]) -> Coverage:
    """`kernels` is by provider, in order of preference. `model` has been resolved."""
    by_ep = {ep: _KernelIndex(ep, own) for ep, own in kernels.items()}
    coverage = Coverage()
    crossed: set[tuple[int, str, str]] = set()

    def place(graph: Graph, node: Node) -> NodePlacement:
        types = _deciding_types(graph, node)
        refusals = {
            ep: table.refusal(node.domain, node.operator, node.opset, types) for ep, table in by_ep.items()
        }
        takers = tuple(ep for ep, refusal in refusals.items() if not refusal)
        if (
            not takers
            and model.format == "onnx"
            and _expands(node.domain, node.operator, node.opset, by_ep[_CPU])
        ):
            takers = (_CPU,)
        return NodePlacement(
            node.name or "".join(node.outputs[:1]),
            node.title,
            node.opset,
            takers,
            None if takers else refusals[_CPU],
        )

    def walk(graph: Graph, homes: MutableMapping[str, str]) -> None:
        """`homes` has the provider that makes each value. Constants are copied only once, and have none."""
        for node in graph.nodes:
            if (node.domain, node.operator) == (ONNX, "Constant") or (
                node.domain,
                node.operator,
            ) in model.functions:
                continue
            placement = place(graph, node)
            coverage.placements.append(placement)
            here = placement.providers[0] if placement.providers else _CPU
            for name in node.inputs:
                there = homes.get(name)
                if (
                    there
                    and there != "input"
                    and _device(there) != _device(here)
                    and (id(graph), name, here) not in crossed
                ):
                    crossed.add((id(graph), name, here))
                    type = graph.types.get(name)
                    coverage.crossings.append(
                        Crossing(
                            name, str(type or "?"), type.bytes if type else None, there, here, placement.node
                        )
                    )
            for subgraph in node.subgraphs.values():
                walk(subgraph, ChainMap(dict.fromkeys(subgraph.inputs, "input"), homes))
            if node.subgraphs or not node.inputs or any(name in homes for name in node.inputs):
                homes.update(dict.fromkeys(filter(None, node.outputs), here))

    for graph in (model.graph, *model.functions.values()):
        walk(graph, dict.fromkeys(graph.inputs, "input"))
    return coverage


def _device(ep: str) -> str:
    return _CPU if tables().eps[ep].on_cpu else ep


def _deciding_types(graph: Graph, node: Node) -> frozenset[str] | None:
    """An operator whose other inputs are axes or shapes must not pass for one on integers."""
    first = graph.types.get(node.inputs[0]) if node.inputs else None
    types = graph.element_types(node)
    if types and first and first.name not in ("int64", "bool") and node.domain == ONNX:
        return types - {"int64", "bool"}
    return types


def _expands(domain: str, operator: str, opset: int, table: _KernelIndex, depth: int = 0) -> bool:
    """Whether ONNX defines it as a function of operators that can run, which the runtime then uses."""
    body = list(_body(domain, operator, opset))
    return bool(body and depth < DEPTH_LIMIT) and all(
        name == "Constant"
        or not table.refusal(ONNX, name, opset, None)
        or _expands(ONNX, name, opset, table, depth + 1)
        for name in body
    )


def _body(domain: str, operator: str, opset: int) -> Iterator[str]:
    import onnx

    if (
        domain != ONNX
        or not 0 < opset <= onnx.defs.onnx_opset_version()
        or not onnx.defs.has(operator, opset)
    ):
        return
    schema = onnx.defs.get_schema(operator, opset)
    data = b""
    if schema.has_function:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(min(schema.function_opset_versions))  # type: ignore[attr-defined]
    elif schema.has_context_dependent_function:  # type: ignore[attr-defined]
        # The body for floats and default attributes stands for all.
        inputs = [each.name for each in schema.inputs]
        node = onnx.helper.make_node(operator, inputs, [each.name for each in schema.outputs])
        types = [
            onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [1, 1]).SerializeToString()
        ] * len(inputs)
        try:
            data = schema.get_context_dependent_function(node.SerializeToString(), types)  # type: ignore[attr-defined]
        except (RuntimeError, ValueError):
            return
    yield from (node.op_type for node in onnx.FunctionProto.FromString(data).node)
