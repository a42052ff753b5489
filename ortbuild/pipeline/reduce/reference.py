"""The full runtime on this host shows what the optimizer makes of a model, and gives the right answers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ortbuild.model.describe import describe
from ortbuild.model.graph import Model
from ortbuild.model.read import read_model
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Plan, Selection
from ortbuild.recipe.resolve import REDUCED, resolve
from ortbuild.recipe.tables import arch_row
from ortbuild.util.errors import InputError
from ortbuild.util.files import remove
from ortbuild.verify.runner import Runner
from ortbuild.verify.values import LEVELS, Level, LibraryError

# With these, the full runtime could not read a model, or tell what is wrong with one.
_UNFIT = (REDUCED, "minimal", "static", "no-exceptions")
# The format ends at 2 GB, and folding can make weights four times as large.
_MOST_ORT_BYTES = 450_000_000
_AS_ORT = {"session.save_model_format": "ORT"}
_WEIGHTS_APART = {
    "session.save_model_format": "ONNX",
    "session.optimized_model_external_initializers_file_name": "weights",
    "session.optimized_model_external_initializers_min_size_in_bytes": "1024",
}


def is_own_platform(plan: Plan, host: BuildHost) -> bool:
    return (plan.platform, plan.arch) == (host.platform, host.arch)


def reference_plan(plan: Plan, selection: Selection, host: BuildHost) -> Plan:
    """As like `plan` as can be, so that the two share their objects."""
    shares = is_own_platform(plan, host) and "minimal" not in plan.features
    features = [name for name in plan.features if name not in _UNFIT] if shares else []
    left_out = selection.no_features if shares else ()
    own = Selection(selection.recipe, source_dir=selection.source_dir, source=plan.source_set)
    return resolve(replace(own, features=tuple(features), no_features=(*_UNFIT, *left_out)), host)


def level_for_conversion(plan: Plan) -> Level:
    """`all` would bind a model to this processor, and other providers cannot take what `extended` fuses."""
    return "extended" if plan.eps == ("cpu",) else "basic"


def convert(runner: Runner, plan: Plan, model: Path, converted: Path) -> None:
    settings = _settings(plan) | _AS_ORT
    with (
        _blaming(model),
        runner.open(model, optimized=converted, level=level_for_conversion(plan), settings=settings),
    ):
        pass


def optimized_forms(runner: Runner, plan: Plan, model: Model, scratch: Path) -> Iterator[Model]:
    """At each level, as an application can ask for any."""
    # Only an .ort file has the type of every value, but it must hold the weights too.
    fits = describe(model).parameter_bytes < _MOST_ORT_BYTES
    saved, settings = scratch / "model", _settings(plan) | (_AS_ORT if fits else _WEIGHTS_APART)
    for level in LEVELS:
        scratch.mkdir()
        with _blaming(model.path), runner.open(model.path, optimized=saved, level=level, settings=settings):
            pass
        yield read_model(saved, resolve=True)
        remove(scratch)


def _settings(plan: Plan) -> dict[str, str]:
    """Have the optimizer treat signed bytes as it would on the target."""
    return {"session.qdqisint8allowed": "1" if arch_row(plan.arch).signed_int8 else "0"}


@contextmanager
def _blaming(model: Path) -> Iterator[None]:
    try:
        yield
    except LibraryError as error:
        raise InputError(
            "bad-model",
            f"Even the full runtime cannot load {model}: {error}",
            "Export it for an opset that this release has, or add its operators under [custom_ops].",
        ) from error
