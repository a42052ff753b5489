"""Compute the kernels and schemas that a reduced build must keep, from its models."""

import tomllib
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ortbuild.model.graph import ONNX, Model
from ortbuild.recipe.kernels import Reduction, RequiredOperator
from ortbuild.recipe.plan import Plan
from ortbuild.recipe.tables import arch_row

_BYTE_TYPES = frozenset({"int8", "uint8"})
_BLOCKED_LAYOUT = "com.microsoft.nchwc"


def reduction_for(
    plan: Plan, originals: Sequence[Model], optimized: Sequence[Model], configured: Sequence[RequiredOperator]
) -> Reduction:
    """For a minimal build, `optimized` has the converted models. Otherwise it has each at each level."""
    is_minimal, is_cpu_only = "minimal" in plan.features, plan.eps == ("cpu",)
    kernels = {each for model in optimized for each in _used_by(model)}
    if not is_minimal:
        # This host may cast to float where the target has float16 kernels.
        kernels |= {
            each for model in originals for each in _used_by(model) if "float16" in (each.types or ())
        }
        if not arch_row(plan.arch).blocked_layout:
            kernels = {each for each in kernels if each.domain != _BLOCKED_LAYOUT}
        kernels = {*map(_with_both_signs, kernels), *_added_by_optimizer(kernels, plan)}
    if not is_cpu_only or (optimized and not is_minimal):
        kernels |= {RequiredOperator(ONNX, name) for name in _optimizer_table()["folded"]}
    if not is_cpu_only and any(each.operator == "DequantizeLinear" for each in kernels):
        kernels |= {RequiredOperator(ONNX, "QuantizeLinear"), RequiredOperator(ONNX, "DequantizeLinear")}

    schemas = None
    # Another provider, or a model that a config stands for, may need any schema.
    if is_cpu_only and not configured and not is_minimal:
        nodes = [node for model in (*originals, *optimized) for _, node in model.nodes()]
        oldest = min(
            (model.opsets.get(ONNX, 1) if model.format == "onnx" else 1 for model in originals), default=1
        )
        names = {each.operator for each in kernels} | {node.operator for node in nodes}
        names.update(_optimizer_table()["intermediate"])
        schemas = tuple((name, oldest) for name in sorted(names))
    return Reduction(_merged([*kernels, *configured]), schemas)


def disable_options(converted: Sequence[Model]) -> dict[str, str]:
    """The CMake options that disable the kinds of value which these models do not use."""
    graphs = [graph for model in converted for graph in model.graphs()]
    types = {type.name for graph in graphs for type in graph.types.values()}
    titles = {node.title for graph in graphs for node in graph.nodes}
    needs = {
        "ML_OPS": not types.isdisjoint(("map", "sequence"))
        or any(name.startswith("ai.onnx.ml.") for name in titles),
        "FLOAT8_TYPES": any(name.startswith("float8") for name in types),
        "OPTIONAL_TYPE": "undefined" in types or any(name.startswith("Optional") for name in titles),
        "SPARSE_TENSORS": any(weight.is_sparse for graph in graphs for weight in graph.weights),
    }
    return {f"onnxruntime_DISABLE_{name}": "ON" for name, needed in needs.items() if not needed}


def _used_by(model: Model) -> Iterator[RequiredOperator]:
    for graph, node in model.nodes():
        types = graph.element_types(node)
        yield RequiredOperator(
            node.domain, node.operator, node.opset, None if types is None else tuple(sorted(types))
        )


def _with_both_signs(required: RequiredOperator) -> RequiredOperator:
    """On x86 the optimizer makes signed bytes unsigned, and on Arm it does not."""
    if not required.types or _BYTE_TYPES.isdisjoint(required.types):
        return required
    return required._replace(types=tuple(sorted(_BYTE_TYPES.union(required.types))))


def _added_by_optimizer(kernels: Iterable[RequiredOperator], plan: Plan) -> Iterator[RequiredOperator]:
    for each in kernels:
        for rule in _optimizer_table()["rules"]:
            has_type = "type" not in rule or each.types is None or rule["type"] in each.types
            applies = plan.arch in rule.get("arches", [plan.arch]) and rule.get("ep", "cpu") in plan.eps
            if each.operator in rule["operators"] and applies and has_type:
                yield from (RequiredOperator(*name.rsplit(".", 1)) for name in rule["adds"])


def _merged(required: Iterable[RequiredOperator]) -> tuple[RequiredOperator, ...]:
    """One for each operator and opset, with the types of all its uses."""
    types: dict[tuple[str, str, int], set[str] | None] = {}
    for each in required:
        key = (each.domain, each.operator, each.opset or 0)
        seen = types.get(key, set())
        types[key] = None if seen is None or each.types is None else seen | set(each.types)
    return tuple(
        RequiredOperator(domain, operator, opset or None, None if merged is None else tuple(sorted(merged)))
        for (domain, operator, opset), merged in sorted(types.items())
    )


@cache
def _optimizer_table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("optimizer.toml").read_text(encoding="utf-8"))
