"""A model as a Graphviz graph."""

from __future__ import annotations

import re
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterator, MutableMapping
from itertools import count

from ortbuild.model.graph import Graph, Model, Node
from ortbuild.util.units import format_size

VIEWS = ("full", "layers", "summary")
# `/encoder/layer.3/attention/MatMul` is in `encoder/layer.3`, and `/embeddings/Add` in `embeddings`.
_NUMBERED = re.compile(r"/?(.*?[./]\d+)[./]")
_SCOPED = re.compile(r"/?([^/]+)/")
_LONGEST_LINE, _OPERATORS_SHOWN = 200, 6


def to_dot(model: Model, view: str) -> str:
    lines = (
        _full(model) if view == "full" else _grouped(model, _layers(model) if view == "layers" else _title)
    )
    header = ("digraph model {", '  node [shape=box, style=rounded, fontname="sans-serif"];')
    return "\n".join([*header, *(f"  {line}" for line in lines), "}"])


def _label(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even in a quoted string."""

    def escaped(line: str) -> str:
        text = "".join(character if character.isprintable() else "?" for character in line[:_LONGEST_LINE])
        return text.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    return 'label="' + "\\n".join(escaped(line) for line in lines if line) + '"'


def _port(identifier: str, graph: Graph, name: str) -> str:
    return f"{identifier} [shape=ellipse, {_label(name, str(graph.types.get(name, '')))}];"


def _working(graph: Graph) -> Iterator[Node]:
    return (node for node in graph.nodes if node.operator != "Constant")


def _full(model: Model) -> Iterator[str]:
    identifiers = (f"n{number}" for number in count())
    edges: list[str] = []

    def draw(graph: Graph, makers: MutableMapping[str, str], caller: str | None) -> Iterator[str]:
        weights = {weight.name: weight for weight in graph.weights}
        for name in graph.inputs:
            makers[name] = next(identifiers)
            yield _port(makers[name], graph, name)
        nodes = [(next(identifiers), node) for node in _working(graph)]
        makers.update({name: identifier for identifier, node in nodes for name in node.outputs if name})
        for identifier, node in nodes:
            held = (str(weights[name].type) for name in node.inputs if name in weights)
            yield f"{identifier} [{_label(node.title, node.name, *held)}];"
            for name in dict.fromkeys(node.inputs):
                if name in makers:
                    edges.append(
                        f"{makers[name]} -> {identifier} [{_label(str(graph.types.get(name, '')))}];"
                    )
            for attribute, subgraph in node.subgraphs.items():
                yield from cluster(attribute, subgraph, ChainMap({}, makers), identifier)
        for name in graph.outputs:
            yield _port(identifier := next(identifiers), graph, name)
            if name in makers:
                edges.append(f"{makers[name]} -> {identifier};")
            if caller:
                edges.append(f"{identifier} -> {caller} [style=dashed];")

    def cluster(
        title: str, graph: Graph, makers: MutableMapping[str, str], caller: str | None
    ) -> Iterator[str]:
        yield f"subgraph cluster_{next(identifiers)} {{ {_label(title)};"
        yield from draw(graph, makers, caller)
        yield "}"

    yield from draw(model.graph, {}, None)
    for (domain, name), body in model.functions.items():
        yield from cluster(f"function {domain}.{name}", body, {}, None)
    # An edge inside a cluster would pull both its ends into it.
    yield from edges


def _title(node: Node) -> str:
    return node.title


def _layers(model: Model) -> Callable[[Node], str]:
    """Exporters name a node after its module. Otherwise a layer starts at each node with large weights."""
    layers: dict[int, str] = {}
    numbers = count(1)
    for graph in model.graphs():
        heavy = {weight.name for weight in graph.weights if len(weight.type.shape or ()) > 1}
        made_in: dict[str, str] = {}
        for node in _working(graph):
            named = _NUMBERED.match(node.name) or _SCOPED.match(node.name)
            before = next((made_in[name] for name in node.inputs if name in made_in), None)
            starts = before is None or not heavy.isdisjoint(node.inputs)
            layer = named[1] if named else f"layer {next(numbers)}" if starts or not before else before
            layers[id(node)] = layer
            made_in |= dict.fromkeys(node.outputs, layer)
    return lambda node: layers[id(node)]


def _grouped(model: Model, group_of: Callable[[Node], str]) -> Iterator[str]:
    members: dict[str, Counter[str]] = defaultdict(Counter)
    held: Counter[str] = Counter()
    identifiers: dict[str, str] = {}
    edges: Counter[tuple[str, str]] = Counter()

    def visit(graph: Graph, makers: MutableMapping[str, str]) -> None:
        sizes = {weight.name: weight.bytes for weight in graph.weights}
        for node in _working(graph):
            group = group_of(node)
            identifier = identifiers.setdefault(group, f"n{len(identifiers)}")
            members[group][node.title] += 1
            held[group] += sum(sizes.pop(name, 0) for name in node.inputs)
            edges.update((makers[name], identifier) for name in dict.fromkeys(node.inputs) if name in makers)
            for subgraph in node.subgraphs.values():
                inner = ChainMap(dict.fromkeys(subgraph.inputs, identifier), makers)
                visit(subgraph, inner)
                edges.update((inner[name], identifier) for name in subgraph.outputs if name in inner)
            makers.update(dict.fromkeys(filter(None, node.outputs), identifier))

    makers = {name: f"in{index}" for index, name in enumerate(model.graph.inputs)}
    yield from (_port(identifier, model.graph, name) for name, identifier in makers.items())
    visit(model.graph, makers)
    for body in model.functions.values():
        visit(body, {})
    for index, name in enumerate(model.graph.outputs):
        yield _port(f"out{index}", model.graph, name)
        edges.update([(makers[name], f"out{index}")] if name in makers else [])
    for group, operators in members.items():
        total = operators.total()
        listed = [
            f"{name}: {each}" for name, each in operators.most_common(_OPERATORS_SHOWN) if name != group
        ]
        facts = f"{total} node{'s' * (total > 1)}" + f", {format_size(held[group])}" * bool(held[group])
        yield f"{identifiers[group]} [{_label(group, facts, *listed)}];"
    for (source, target), each in edges.items():
        if source != target:
            yield f"{source} -> {target}" + f' [label="{each}"]' * (each > 1) + ";"
