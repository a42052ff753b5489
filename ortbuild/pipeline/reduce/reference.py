"""The reference of a reduced build: a full runtime for this host, which optimizes and runs the models."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from ortbuild.model.describe import describe
from ortbuild.model.graph import Model
from ortbuild.model.read import read_model
from ortbuild.pipeline.options import BuildOptions
from ortbuild.recipe.bindings import is_for_binding
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.plan import GitCommit, Plan, Selection
from ortbuild.recipe.resolve import REDUCED, resolve_recipe
from ortbuild.recipe.tables import arch_row, tables
from ortbuild.util.errors import InputError
from ortbuild.util.files import remove
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LEVELS, Level, LibraryError

# With these, the full runtime could not read a model, or tell what is wrong with one.
_EXCLUDED = (REDUCED, "minimal", "static", "no-exceptions")
# The format ends at 2 GB, and folding can make weights four times as large.
_ORT_WEIGHTS_LIMIT = 450_000_000
_AS_ORT = {"session.save_model_format": "ORT"}
_EXTERNAL_WEIGHTS = {
    "session.save_model_format": "ONNX",
    "session.optimized_model_external_initializers_file_name": "weights",
    "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
}


def targets_host(plan: Plan, host: BuildHost) -> bool:
    return (plan.platform, plan.arch) == (host.platform, host.arch)


def reference_plan(plan: Plan, selection: Selection, host: BuildHost) -> Plan:
    """The plan of the full runtime. It stays close to `plan`, so that the two share object files.

    It has no CPU level, as this host may lack the one that `plan` is for.
    """
    shares_objects = targets_host(plan, host) and "minimal" not in plan.features
    excluded = (*_EXCLUDED, *filter(is_for_binding, tables(plan.own_rows).features))
    features = [name for name in plan.features if name not in excluded] if shares_objects else []
    left_out = selection.no_features if shares_objects else ()
    recipe = load_recipe(selection.recipe)
    if recipe.release and isinstance(runtime := plan.sources[0].origin, GitCommit):
        recipe = recipe.at_release(plan.version, runtime.commit)
    # Options such as onnxruntime_DISABLE_CONTRIB_OPS change what the optimizer may make of a model.
    rows = tables(plan.own_rows)
    switches = {row.switch[0] for row in (*rows.eps.values(), *rows.features.values())}
    names = [name for name in plan.own_cmake if shares_objects or name.startswith("onnxruntime_DISABLE_")]
    full = Selection(
        source_dir=selection.source_dir,
        source=plan.source_set,
        features=tuple(features),
        no_features=(*excluded, *left_out),
        defines=tuple(f"{name}={plan.cmake[name]}" for name in names if name not in switches),
    )
    return resolve_recipe(recipe, full, host)


def reference_options(plan: Plan, options: BuildOptions, host: BuildHost, out: Path) -> BuildOptions:
    """Those for the full runtime. A cross build's toolchain is of no use for it."""
    options = replace(options, out=out, sign=False, xz=False)
    return options if targets_host(plan, host) else replace(options, toolchain=None, sdks=())


def level_for_conversion(plan: Plan) -> Level:
    """`all` would bind a model to this processor, and other providers cannot take what `extended` fuses."""
    return "extended" if plan.eps == ("cpu",) else "basic"


def convert(runner: Runner, plan: Plan, model: Model, converted: Path) -> Model:
    """The model in .ort format, written to `converted` unless it is in that format already."""
    if model.format != "onnx":
        return model
    _save_optimized(runner, model.path, converted, level_for_conversion(plan), _settings(plan) | _AS_ORT)
    return read_model(converted)


def optimized_models(
    runner: Runner, plan: Plan, model: Model, scratch: Path, starting: Callable[[str], None]
) -> Iterator[Model]:
    """The model as the optimizer leaves it at each level, since an application can choose any."""
    # Only an .ort file has the type of every value, but it must hold the weights too.
    as_ort = describe(model).parameter_bytes < _ORT_WEIGHTS_LIMIT
    saved, settings = scratch / "model", _settings(plan) | (_AS_ORT if as_ort else _EXTERNAL_WEIGHTS)
    for level in LEVELS:
        starting(f"optimizing {model.path.name} at the level {level}")
        scratch.mkdir()
        _save_optimized(runner, model.path, saved, level, settings)
        yield read_model(saved, resolve=True)
        remove(scratch)


def _settings(plan: Plan) -> dict[str, str]:
    """Have the optimizer treat signed bytes as it would on the target."""
    return {"session.qdqisint8allowed": "1" if arch_row(plan.arch).signed_int8 else "0"}


def _save_optimized(
    runner: Runner, model: Path, output: Path, level: Level, settings: dict[str, str]
) -> None:
    try:
        with runner.open(model, optimized=output, level=level, settings=settings):
            pass
    except LibraryError as error:
        raise InputError(
            "bad-model",
            f"Even the full runtime cannot load {model}: {error}",
            "Export it for an opset that this release has, or add its operators under [custom_ops].",
        ) from error
