"""Which provider would run each node of a model, by operator, version and type."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from ortbuild.model.graph import DEPTH_LIMIT, ONNX, Graph, Model, Node
from ortbuild.recipe.kernels import ANY_DOMAIN, Kernel
from ortbuild.recipe.rows import NO_ROWS, OwnRows
from ortbuild.recipe.tables import ep_rows

_CPU = "cpu"
_CHANNELS_LAST = "com.ms.internal.nhwc"


@dataclass(frozen=True)
class NodePlacement:
    node: str
    operator: str
    opset: int
    providers: tuple[str, ...]
    """The providers that can run it, best first."""
    why_not: str | None = None


@dataclass(frozen=True)
class Crossing:
    """A value that is copied between devices."""

    value: str
    type: str
    bytes: int | None
    source: str
    target: str
    node: str
    """The first node that reads it on the target."""


@dataclass
class Coverage:
    placements: list[NodePlacement] = field(default_factory=list)
    crossings: list[Crossing] = field(default_factory=list)
    has_functions: bool = False
    """Whether a node has no kernel, and relies on ONNX's definition of it as a function."""


class _KernelIndex:
    """One provider's kernels."""

    def __init__(self, ep: str, kernels: Iterable[Kernel]) -> None:
        self._is_cpu = ep == _CPU
        self._kernels: dict[str, list[Kernel]] = defaultdict(list)
        for kernel in kernels:
            self._kernels[kernel.operator].append(kernel)

    def why_not(self, domain: str, operator: str, opset: int, types: frozenset[str] | None) -> str | None:
        """Why no kernel matches, or None if one does."""
        # The runtime transposes a node's layout for a provider that needs channels last.
        domains = (domain,) if self._is_cpu else (domain, ANY_DOMAIN, _CHANNELS_LAST)
        candidates = [kernel for kernel in self._kernels.get(operator, ()) if kernel.domain in domains]
        since = _since(domain, operator, opset)
        in_opset = [kernel for kernel in candidates if _serves(kernel, opset, since)]
        if not in_opset:
            return f"no kernel for opset {opset}" if candidates else "no kernel"
        if types and self._is_cpu and "float16" in types:
            types |= {"float"}  # The runtime casts around a kernel for floats.
        if types is None or any(kernel.type is None or kernel.type in types for kernel in in_opset):
            return None
        return f"no kernel for {' or '.join(sorted(types))}"


def place_nodes(model: Model, kernels: Mapping[str, Sequence[Kernel]], own: OwnRows = NO_ROWS) -> Coverage:
    """`kernels` is by provider, in order of preference. `model` has been resolved."""
    by_ep = {ep: _KernelIndex(ep, ep_kernels) for ep, ep_kernels in kernels.items()}
    coverage, is_onnx = Coverage(), model.format == "onnx"
    skipped = {(ONNX, "Constant"), *model.functions}
    crossed: set[tuple[int, str, str]] = set()

    def place(graph: Graph, node: Node) -> NodePlacement:
        types = _kernel_types(graph, node)
        reasons = {
            ep: index.why_not(node.domain, node.operator, node.opset, types) for ep, index in by_ep.items()
        }
        providers = tuple(ep for ep, reason in reasons.items() if not reason)
        if not providers and is_onnx and _expands(node.domain, node.operator, node.opset, by_ep[_CPU]):
            providers, coverage.has_functions = (_CPU,), True
        name = node.name or "".join(node.outputs[:1])
        return NodePlacement(name, node.title, node.opset, providers, None if providers else reasons[_CPU])

    devices = {ep: _CPU if row.on_cpu else ep for ep, row in ep_rows(own).items()}

    def walk(graph: Graph, producers: MutableMapping[str, str]) -> None:
        """`producers` has the provider of each value. Constants have none, as they are copied once."""
        for node in graph.nodes:
            if (node.domain, node.operator) in skipped:
                continue
            placement = place(graph, node)
            coverage.placements.append(placement)
            target = placement.providers[0] if placement.providers else _CPU
            for name in node.inputs:
                source, key = producers.get(name, "input"), (id(graph), name, target)
                if source == "input" or devices[source] == devices[target] or key in crossed:
                    continue
                crossed.add(key)
                type = graph.types.get(name)
                size = type.bytes if type else None
                crossing = Crossing(name, str(type or "?"), size, source, target, placement.node)
                coverage.crossings.append(crossing)
            for subgraph in node.subgraphs.values():
                walk(subgraph, ChainMap(dict.fromkeys(subgraph.inputs, "input"), producers))
            if node.subgraphs or not node.inputs or any(name in producers for name in node.inputs):
                producers.update(dict.fromkeys(filter(None, node.outputs), target))

    for graph in (model.graph, *model.functions.values()):
        walk(graph, dict.fromkeys(graph.inputs, "input"))
    return coverage


def _serves(kernel: Kernel, opset: int, since: int | None) -> bool:
    """A kernel with no last opset serves only until ONNX changes its operator."""
    if since is None or kernel.domain == ANY_DOMAIN:
        return kernel.has_version(opset)
    return kernel.has_version(since) and (kernel.until is not None or kernel.since == since)


@cache
def _since(domain: str, operator: str, opset: int) -> int | None:
    """The opset in which ONNX last changed an operator, if the installed `onnx` knows."""
    import onnx

    name = "" if domain == ONNX else domain
    if not (0 < opset < 2**31 and operator.isidentifier() and onnx.defs.has(operator, opset, name)):
        return None
    return onnx.defs.get_schema(operator, opset, name).since_version


def _kernel_types(graph: Graph, node: Node) -> frozenset[str] | None:
    """The types that select a node's kernel. Inputs that are axes or shapes do not count."""
    first = graph.types.get(node.inputs[0]) if node.inputs else None
    types = graph.element_types(node)
    if types and first and first.name not in ("int64", "bool") and node.domain == ONNX:
        return types - {"int64", "bool"}
    return types


def _expands(domain: str, operator: str, opset: int, index: _KernelIndex, depth: int = 0) -> bool:
    """Whether ONNX defines it as a function of operators that can run, which the runtime then uses."""
    body = _function_operators(domain, operator, opset)
    return (
        body is not None
        and depth < DEPTH_LIMIT
        and all(
            name == "Constant"
            or not index.why_not(ONNX, name, opset, None)
            or _expands(ONNX, name, opset, index, depth + 1)
            for name in body
        )
    )


def _function_operators(domain: str, operator: str, opset: int) -> list[str] | None:
    """None if it is no function. Empty if its body cannot be had without a real node's attributes."""
    import onnx

    newest = onnx.defs.onnx_opset_version()
    if not (domain == ONNX and 0 < opset <= newest and onnx.defs.has(operator, opset)):
        return None
    schema = onnx.defs.get_schema(operator, opset)
    if schema.has_function:  # type: ignore[attr-defined]
        data = schema.get_function_with_opset_version(min(schema.function_opset_versions))  # type: ignore[attr-defined]
    elif schema.has_context_dependent_function:  # type: ignore[attr-defined]
        # The body for floats and default attributes stands for all.
        inputs = [each.name for each in schema.inputs]
        node = onnx.helper.make_node(operator, inputs, [each.name for each in schema.outputs])
        float_type = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [1, 1])
        types = [float_type.SerializeToString()] * len(inputs)
        try:
            data = schema.get_context_dependent_function(node.SerializeToString(), types)  # type: ignore[attr-defined]
        except (RuntimeError, ValueError):
            return []
    else:
        return None
    return [node.op_type for node in onnx.FunctionProto.FromString(data).node]
