"""Run a model in a reduced build, and hold its answers against the full runtime's."""

from __future__ import annotations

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
    PlacingRunner,
    Tensor,
    Tolerance,
    UnsupportedValue,
    Value,
)

# Other kernels round otherwise, and in a quantized model one changed step spreads through all later layers.
_DISTANCES = {"float": 1e-3, "half": 2e-2, "quantized": 0.1}
_OWN_INPUTS = "Pass inputs that suit it with --inputs FILE.npz."


@dataclass(frozen=True)
class Answers:
    """The full runtime's."""

    model: Model
    samples: dict[Level, list[Sample]]
    repeatable: bool


def ask_reference(
    reference: Runner, model: Model, given: Sequence[Sample], levels: Sequence[Level]
) -> Answers:
    samples: dict[Level, list[Sample]] = {}
    try:
        for level in levels:
            with reference.open(model.path, level=level) as session:
                given = given or list(samples_for(model.path, session))
                samples[level] = [Sample(s.name, s.feeds, reference.run(session, s.feeds)) for s in given]
                again = [reference.run(session, sample.feeds) for sample in given]
    except (LibraryError, UnsupportedValue) as error:
        message = f"Even the full runtime cannot run {model.path}: {error}"
        raise InputError("bad-test-data", message, _OWN_INPUTS) from error
    pairs = zip(again, samples[levels[-1]], strict=True)
    return Answers(model, samples, not any(difference(new, old.expected, Tolerance()) for new, old in pairs))


def prove(ours: PlacingRunner, answers: Answers, runs: Model, *, same_kernels: bool) -> Check:
    """`runs` is the model itself, or what it was converted to."""
    name, worst = model_check(answers.model.path), 0.0
    has_halves = any(
        "16" in type.name and "float" in type.name for type in answers.model.graph.types.values()
    )
    limit = _DISTANCES["quantized" if quantization(answers.model) else "half" if has_halves else "float"]
    for level, samples in answers.samples.items():
        where = f"on {ours.provider} at the level {level}"
        try:
            with ours.open(runs.path, level=level) as session:
                results = [ours.run(session, sample.feeds) for sample in samples]
        except LibraryError as error:
            return Check(name, "failed", f"{where}: {error}")
        except UnsupportedValue as error:
            return Check(name, "unverified", str(error))
        for sample, outputs in zip(samples, results, strict=True) if answers.repeatable else ():
            for port, actual, expected in zip(session.outputs, outputs, sample.expected or (), strict=True):
                wrong = difference(actual, expected, Tolerance())
                distance = _distance(actual, expected) if wrong else 0.0
                if wrong and (same_kernels or not distance <= limit):
                    return Check(name, "failed", f"{sample.name} {where}, output {port.name!r}: {wrong}")
                worst = max(worst, distance)
    done = (
        f"{', '.join(sample.name for sample in samples)} on {ours.provider}, at {', '.join(answers.samples)}"
    )
    if not answers.repeatable:
        why = "it runs, but its answers are random in the full runtime too. Pass --inputs with no noise"
        return Check(name, "unverified", f"{done}: {why}")
    return Check(
        name, "passed", f"{done}: it matches the full runtime" + f" within {worst:.2%}" * bool(worst)
    )


def _distance(actual: Value, expected: Value) -> float:
    """The length of the error, against that of the right answer."""
    if not (isinstance(actual, Tensor) and isinstance(expected, Tensor) and is_float(expected.element_type)):
        return np.inf
    if (actual.element_type, actual.shape) != (expected.element_type, expected.shape):
        return np.inf
    ours, theirs = (to_array(tensor).astype(np.complex128).ravel() for tensor in (actual, expected))
    return float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), 1e-30))
