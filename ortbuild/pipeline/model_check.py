"""Whether a model runs in a build, and on which providers."""

from collections import Counter
from dataclasses import dataclass

from ortbuild.model.coverage import Crossing, NodePlacement, place_nodes
from ortbuild.model.graph import Model
from ortbuild.pipeline.kernel_set import KernelSet, try_loading
from ortbuild.util.cache import Cache
from ortbuild.util.errors import Problem
from ortbuild.util.reporter import Reporter


@dataclass(frozen=True)
class ProviderShare:
    name: str
    can_take: int | None
    takes: int | None
    """Both are None if only the provider itself knows."""


@dataclass(frozen=True)
class Fallback:
    operator: str
    count: int


@dataclass(frozen=True)
class Missing:
    operator: str
    opset: int
    why: str
    count: int


@dataclass(frozen=True)
class ModelReport:
    model: str
    variant: str
    runs: bool
    loaded: bool
    providers: list[ProviderShare]
    nodes: list[NodePlacement]
    fallbacks: list[Fallback]
    missing: list[Missing]
    crossings: list[Crossing]


def check_model(
    model: Model, build: KernelSet, cache: Cache, reporter: Reporter
) -> tuple[ModelReport, list[Problem]]:
    coverage = place_nodes(model, build.kernels, build.own_rows)
    node_providers = [each.providers for each in coverage.placements]
    unsupported = Counter(
        (each.operator, each.opset, each.why_not) for each in coverage.placements if each.why_not
    )
    problems, loaded, load_error = [], False, None
    if build.archive and "minimal" in build.features and model.format != "ort":
        message = f"{build.variant} reads only .ort models."
        problems.append(
            Problem("needs-ort-format", message, f"To convert it, add `--model {model.path}` to that build.")
        )
    # The list of kernels has none of the recipe's own operators, and says nothing of what the optimizer adds.
    elif build.archive and ("custom-ops" if unsupported else "reduced") in build.features:
        tried, load_error = try_loading(model.path, build.archive, cache, reporter)
        loaded = tried and not load_error
    missing = [] if loaded else [Missing(*key, count) for key, count in unsupported.items()]
    if missing or load_error:
        problems.append(
            _cannot_run(model, build, ", ".join(f"{m.operator} ({m.why})" for m in missing) or load_error)
        )
    on_cpu = Counter(each.operator for each in coverage.placements if each.providers == ("cpu",))
    report = ModelReport(
        model=str(model.path),
        variant=build.variant,
        runs=not problems,
        loaded=loaded,
        providers=[
            ProviderShare(
                ep,
                sum(ep in each for each in node_providers),
                sum(each[:1] == (ep,) for each in node_providers),
            )
            if ep in build.kernels
            else ProviderShare(ep, None, None)
            for ep in build.eps
        ],
        nodes=coverage.placements,
        fallbacks=[Fallback(*each) for each in on_cpu.most_common()] if len(build.kernels) > 1 else [],
        missing=missing,
        crossings=coverage.crossings,
    )
    return report, problems


def _cannot_run(model: Model, build: KernelSet, why: str | None) -> Problem:
    next = "Export it with other operators, or add yours under [custom_ops]."
    if "reduced" in build.features:
        next = f"Add `--model {model.path}` to that build."
    return Problem("model-cannot-run", f"{model.path} cannot run in {build.variant}: {why}", next)
