"""Whether a model runs in a build, and on which providers."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ortbuild.model.coverage import Coverage, Crossing, NodePlacement, place_nodes
from ortbuild.model.graph import Model
from ortbuild.model.limits import Limits, limits_of
from ortbuild.pipeline.kernel_set import KernelSet, try_loading
from ortbuild.util.cache import Cache
from ortbuild.util.errors import Problem
from ortbuild.util.reporter import Reporter
from ortbuild.verify.launch import open_runner
from ortbuild.verify.options import RunOptions
from ortbuild.verify.values import LibraryError

# A kernel that is registered for no type in particular often lacks any other.
_COMMON_TYPES = {"float", "float16", "int8", "uint8", "int32", "int64", "bool", "string"}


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
    limits = limits_of(build.onnx)
    is_onnx = model.format == "onnx"
    too_new = limits.why_too_new(model.ir_version, model.opsets) if is_onnx and limits else None
    if build.archive and "minimal" in build.features and is_onnx:
        message = f"{build.variant} reads only .ort models."
        problems.append(
            Problem("needs-ort-format", message, f"To convert it, add `--model {model.path}` to that build.")
        )
    elif too_new:
        advice = "Build a newer release with --recipe, or save the model for an older opset and IR version."
        problems.append(
            Problem("model-too-new", f"{model.path} is too new for {build.variant}: {too_new}.", advice)
        )
    elif build.archive and _needs_trial(model, build, coverage, limits):
        tried, load_error = try_loading(model.path, build.archive, cache, reporter)
        loaded = tried and not load_error
    missing = [] if loaded else [Missing(*key, count) for key, count in unsupported.items()]
    if (missing or load_error) and not too_new:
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


def check_in_library(model: Model, library: Path, cache: Cache) -> tuple[ModelReport, list[Problem]]:
    """Anyone's shared library has no list of kernels, so the model is loaded into it."""
    problems = []
    with open_runner(library, library.parent, RunOptions(), cache) as runner:
        try:
            with runner.open(model.path):
                pass
        except LibraryError as error:
            advice = (
                "Use a newer or fuller runtime, or export the model with older opsets or other operators."
            )
            problems.append(
                Problem("model-cannot-run", f"{model.path} cannot run in {library}: {error}", advice)
            )
    runs, share = not problems, ProviderShare("cpu", None, None)
    return ModelReport(str(model.path), str(library), runs, runs, [share], [], [], [], []), problems


def _needs_trial(model: Model, build: KernelSet, coverage: Coverage, limits: Limits | None) -> bool:
    """Whether the list of kernels leaves the answer open."""
    if any(each.why_not for each in coverage.placements):
        return "custom-ops" in build.features  # It has none of the recipe's own operators.
    if "reduced" in build.features:
        return True  # It says nothing of what the optimizer adds.
    types = {type.name for graph in model.graphs() for type in graph.types.values() if type.is_tensor}
    is_unsure = not limits or coverage.has_functions or not types <= _COMMON_TYPES
    # The trial runs on the CPU provider, which may lack what another has.
    return is_unsure and model.format == "onnx" and build.eps == ("cpu",)


def _cannot_run(model: Model, build: KernelSet, why: str | None) -> Problem:
    next = "Export it with other operators, or add yours under [custom_ops]."
    if "reduced" in build.features:
        next = f"Add `--model {model.path}` to that build."
    return Problem("model-cannot-run", f"{model.path} cannot run in {build.variant}: {why}", next)
