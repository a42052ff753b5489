"""A model as a Graphviz graph."""

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from itertools import count
from operator import attrgetter

from ortbuild.model.graph import Graph, Model, Node
from ortbuild.util.units import format_size

VIEWS = ("full", "layers", "summary")
# `/encoder/layer.3/attention/MatMul` is in `encoder/layer.3`, and `/embeddings/Add` in `embeddings`.
_NUMBERED = re.compile(r"/?(.*?[./]\d+)[./]")
_SCOPED = re.compile(r"/?([^/]+)/")
_MAX_LINE_LENGTH, _OPERATORS_SHOWN = 200, 6


def to_dot(model: Model, view: str) -> str:
    group_of = _layers(model) if view == "layers" else attrgetter("title")
    lines = _full(model) if view == "full" else _grouped(model, group_of)
    header = ("digraph model {", '  node [shape=box, style=rounded, fontname="sans-serif"];')
    return "\n".join([*header, *(f"  {line}" for line in lines), "}"])


def _label(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even in a quoted string."""

    def escaped(line: str) -> str:
        text = "".join(character if character.isprintable() else "?" for character in line[:_MAX_LINE_LENGTH])
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return 'label="' + "\\n".join(escaped(line) for line in lines if line) + '"'


def _port(identifier: str, graph: Graph, name: str) -> str:
    return f"{identifier} [shape=ellipse, {_label(name, str(graph.types.get(name, '')))}];"


def _non_constant_nodes(graph: Graph) -> Iterator[Node]:
    return (node for node in graph.nodes if node.operator != "Constant")


def _full(model: Model) -> Iterator[str]:
    identifiers = (f"n{number}" for number in count())
    edges: list[str] = []

    def draw(graph: Graph, producers: MutableMapping[str, str], caller: str | None) -> Iterator[str]:
        weights = {weight.name: weight for weight in graph.weights}
        for name in graph.inputs:
            producers[name] = next(identifiers)
            yield _port(producers[name], graph, name)
        nodes = [(next(identifiers), node) for node in _non_constant_nodes(graph)]
        producers.update({name: identifier for identifier, node in nodes for name in node.outputs if name})
        for identifier, node in nodes:
            weight_types = (str(weights[name].type) for name in node.inputs if name in weights)
            yield f"{identifier} [{_label(node.title, node.name, *weight_types)}];"
            for name in dict.fromkeys(node.inputs):
                if name in producers:
                    label = _label(str(graph.types.get(name, "")))
                    edges.append(f"{producers[name]} -> {identifier} [{label}];")
            for attribute, subgraph in node.subgraphs.items():
                yield from cluster(attribute, subgraph, ChainMap({}, producers), identifier)
        for name in graph.outputs:
            yield _port(identifier := next(identifiers), graph, name)
            if name in producers:
                edges.append(f"{producers[name]} -> {identifier};")
            if caller:
                edges.append(f"{identifier} -> {caller} [style=dashed];")

    def cluster(
        title: str, graph: Graph, producers: MutableMapping[str, str], caller: str | None
    ) -> Iterator[str]:
        yield f"subgraph cluster_{next(identifiers)} {{ {_label(title)};"
        yield from draw(graph, producers, caller)
        yield "}"

    yield from draw(model.graph, {}, None)
    for (domain, name), body in model.functions.items():
        yield from cluster(f"function {domain}.{name}", body, {}, None)
    # An edge inside a cluster would pull both its ends into it.
    yield from edges


def _layers(model: Model) -> Callable[[Node], str]:
    """Exporters name a node after its module. Otherwise a layer starts at each node with large weights."""
    layers: dict[int, str] = {}
    numbers = count(1)
    for graph in model.graphs():
        matrices = {weight.name for weight in graph.weights if len(weight.type.shape or ()) > 1}
        layer_of: dict[str, str] = {}
        for node in _non_constant_nodes(graph):
            scope = _NUMBERED.match(node.name) or _SCOPED.match(node.name)
            previous = next((layer_of[name] for name in node.inputs if name in layer_of), None)
            if scope:
                layer = scope[1]
            elif previous and matrices.isdisjoint(node.inputs):
                layer = previous
            else:
                layer = f"layer {next(numbers)}"
            layers[id(node)] = layer
            layer_of |= dict.fromkeys(node.outputs, layer)
    return lambda node: layers[id(node)]


def _grouped(model: Model, group_of: Callable[[Node], str]) -> Iterator[str]:
    members: dict[str, Counter[str]] = defaultdict(Counter)
    weight_bytes: Counter[str] = Counter()
    identifiers: dict[str, str] = {}
    edges: Counter[tuple[str, str]] = Counter()

    def visit(graph: Graph, producers: MutableMapping[str, str]) -> None:
        sizes = {weight.name: weight.bytes for weight in graph.weights}
        for node in _non_constant_nodes(graph):
            group = group_of(node)
            identifier = identifiers.setdefault(group, f"n{len(identifiers)}")
            members[group][node.title] += 1
            weight_bytes[group] += sum(sizes.pop(name, 0) for name in node.inputs)
            inputs = dict.fromkeys(node.inputs)
            edges.update((producers[name], identifier) for name in inputs if name in producers)
            for subgraph in node.subgraphs.values():
                inner = ChainMap(dict.fromkeys(subgraph.inputs, identifier), producers)
                visit(subgraph, inner)
                edges.update((inner[name], identifier) for name in subgraph.outputs if name in inner)
            producers.update(dict.fromkeys(filter(None, node.outputs), identifier))

    producers = {name: f"in{index}" for index, name in enumerate(model.graph.inputs)}
    yield from (_port(identifier, model.graph, name) for name, identifier in producers.items())
    visit(model.graph, producers)
    for body in model.functions.values():
        visit(body, {})
    for index, name in enumerate(model.graph.outputs):
        yield _port(f"out{index}", model.graph, name)
        edges.update([(producers[name], f"out{index}")] if name in producers else [])
    for group, operators in members.items():
        total = operators.total()
        listed = [
            f"{name}: {uses}" for name, uses in operators.most_common(_OPERATORS_SHOWN) if name != group
        ]
        summary = f"{total} nodes" if total > 1 else "1 node"
        if weight_bytes[group]:
            summary += f", {format_size(weight_bytes[group])}"
        yield f"{identifiers[group]} [{_label(group, summary, *listed)}];"
    for (source, target), values in edges.items():
        if source != target:
            yield f'{source} -> {target} [label="{values}"];' if values > 1 else f"{source} -> {target};"
