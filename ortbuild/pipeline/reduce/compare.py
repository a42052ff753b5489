"""Run a model in a reduced build, and compare its outputs with the full runtime's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ortbuild.checks.result import Check, model_check
from ortbuild.model.describe import quantization
from ortbuild.model.graph import Model
from ortbuild.util.errors import InputError
from ortbuild.verify.cases import Sample
from ortbuild.verify.models import samples_for
from ortbuild.verify.runner import Runner
from ortbuild.verify.tensors import difference, is_float, to_array
from ortbuild.verify.values import (
    Level,
    LibraryError,
    ProfilingRunner,
    Tensor,
    Tolerance,
    UnsupportedValue,
    Value,
)

# Other kernels round differently, and in a quantized model one changed step spreads to all later layers.
_ERROR_LIMITS = {"float": 1e-3, "half": 2e-2, "quantized": 0.1}
_INPUTS_ADVICE = "Pass inputs that suit it with --inputs FILE.npz."


@dataclass(frozen=True)
class ReferenceResults:
    """A model's inputs and outputs in the full runtime, at each optimization level."""

    model: Model
    samples: dict[Level, list[Sample]]
    repeatable: bool


def run_reference(
    runner: Runner, model: Model, inputs: Sequence[Sample], levels: Sequence[Level]
) -> ReferenceResults:
    samples: dict[Level, list[Sample]] = {}
    try:
        for level in levels:
            with runner.open(model.path, level=level) as session:
                inputs = inputs or list(samples_for(model.path, session))
                samples[level] = [Sample(s.name, s.feeds, runner.run(session, s.feeds)) for s in inputs]
                again = [runner.run(session, sample.feeds) for sample in inputs]
    except (LibraryError, UnsupportedValue) as error:
        message = f"Even the full runtime cannot run {model.path}: {error}"
        raise InputError("bad-test-data", message, _INPUTS_ADVICE) from error
    pairs = zip(again, samples[levels[-1]], strict=True)
    repeatable = not any(difference(new, old.expected, Tolerance()) for new, old in pairs)
    return ReferenceResults(model, samples, repeatable)


def compare_outputs(
    runner: ProfilingRunner, reference: ReferenceResults, model: Model, *, same_kernels: bool
) -> Check:
    """`model` is the original, or its conversion to .ort. With `same_kernels` no extra error is allowed."""
    name, worst = model_check(reference.model.path), 0.0
    has_half = any(
        "16" in type.name and "float" in type.name for type in reference.model.graph.types.values()
    )
    limit = _ERROR_LIMITS["quantized" if quantization(reference.model) else "half" if has_half else "float"]
    for level, samples in reference.samples.items():
        where = f"on {runner.provider} at the level {level}"
        try:
            with runner.open(model.path, level=level) as session:
                results = [runner.run(session, sample.feeds) for sample in samples]
        except LibraryError as error:
            return Check(name, "failed", f"{where}: {error}")
        except UnsupportedValue as error:
            return Check(name, "unverified", str(error))
        for sample, outputs in zip(samples, results, strict=True) if reference.repeatable else ():
            for port, actual, expected in zip(session.outputs, outputs, sample.expected or (), strict=True):
                mismatch = difference(actual, expected, Tolerance())
                distance = _relative_error(actual, expected) if mismatch else 0.0
                if mismatch and (same_kernels or not distance <= limit):
                    return Check(name, "failed", f"{sample.name} {where}, output {port.name!r}: {mismatch}")
                worst = max(worst, distance)
    names = ", ".join(sample.name for sample in samples)
    summary = f"{names} on {runner.provider}, at {', '.join(reference.samples)}"
    if not reference.repeatable:
        why = "it runs, but its answers are random in the full runtime too. Pass --inputs with no noise"
        return Check(name, "unverified", f"{summary}: {why}")
    margin = f" within {worst:.2%}" if worst else ""
    return Check(name, "passed", f"{summary}: it matches the full runtime{margin}")


def _relative_error(actual: Value, expected: Value) -> float:
    """The norm of the error, divided by that of the expected value."""
    if not (isinstance(actual, Tensor) and isinstance(expected, Tensor) and is_float(expected.element_type)):
        return np.inf
    if (actual.element_type, actual.shape) != (expected.element_type, expected.shape):
        return np.inf
    values, exact = (to_array(tensor).astype(np.complex128).ravel() for tensor in (actual, expected))
    return float(np.linalg.norm(values - exact) / max(float(np.linalg.norm(exact)), 1e-30))
