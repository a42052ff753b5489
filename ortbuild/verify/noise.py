"""Tell a wrong answer from one that differs only by a model's random numbers.

Two runtimes draw the same numbers from one seed only if they have the same generator. That is the C++
library's on the CPU, so it differs between platforms, and a GPU has its own.

Outputs that differ under fixed seeds are wrong if nine runs agree, as the inputs then turn the noise off, or
if both runtimes draw the same numbers. Otherwise the check is unverified.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import helper, parser

from ortbuild.model.graph import Model
from ortbuild.model.noise import can_seed, random_operators
from ortbuild.verify.tensors import difference, from_array
from ortbuild.verify.values import LibraryError, ModelRunner, Tolerance, UnsupportedValue, Value

ADVICE = "Pass --inputs that turn the noise off"
_REPEATS = 8
# These can well make the same choice in every repeat.
_CHOICES = {"Bernoulli", "Multinomial", "com.microsoft.Sampling"}
_PROBES = {
    "RandomNormal": "y = RandomNormal <seed = 1.0, shape = [1, 64]> ()",
    "RandomUniform": "y = RandomUniform <seed = 1.0, shape = [1, 64]> ()",
    "RandomNormalLike": "y = RandomNormalLike <seed = 1.0> (halves)",
    "RandomUniformLike": "y = RandomUniformLike <seed = 1.0> (halves)",
    "Bernoulli": "y = Bernoulli <seed = 1.0> (halves)",
    "Multinomial": "y = Multinomial <seed = 1.0, sample_size = 64> (halves)",
    "Dropout": "y = Dropout <seed = 1> (halves, ratio, training)",
}
_PROBE_INPUTS = {
    "halves": np.full((1, 64), 0.5, np.float32),
    "ratio": np.array(0.5, np.float32),
    "training": np.array(True),
}


def why_incomparable(
    model: Model, seeded: Path, feeds: Mapping[str, Value], runner: ModelRunner, reference: ModelRunner | None
) -> str | None:
    """Why outputs that differ are no proof of a fault, or None if they are.

    `seeded` is the model's `seeded_copy`. With no reference, the expected outputs came from files.
    """
    operators = random_operators(model)
    if not (operators or reference):
        return None  # A build that disagrees with itself is at fault.
    try:
        varies = _varies(reference or runner, seeded, feeds, reopen=False)
        if not varies and _CHOICES.isdisjoint(operators):
            return None
        if not operators:
            why = "its answers are random in the reference too"
        elif not reference:
            why = "the expected outputs were made with other random numbers"
        elif not can_seed(model) or _varies(reference, seeded, feeds, reopen=True):
            why = "its random numbers cannot be seeded"
        elif all(_draw_alike(runner, reference, *each) for each in operators.items()):
            return None
        else:
            why = "the two may draw different random numbers from one seed"
    except (LibraryError, UnsupportedValue):
        if not (operators and reference):
            return None
        why = "a second run, to tell its random numbers from a fault, failed"
    return f"it runs, but {why}" + (f" ({', '.join(sorted(operators))})" if operators else "") + f". {ADVICE}"


def _varies(runner: ModelRunner, model: Path, feeds: Mapping[str, Value], *, reopen: bool) -> bool:
    """A generator moves on with each run of a session, and starts again from its seed in a new one."""
    with runner.open(model) as session:
        first = runner.run(session, feeds)
        if not reopen:
            return any(difference(runner.run(session, feeds), first, Tolerance()) for _ in range(_REPEATS))
    with runner.open(model) as session:
        return bool(difference(runner.run(session, feeds), first, Tolerance()))


def _draw_alike(runner: ModelRunner, reference: ModelRunner, operator: str, opset: int) -> bool:
    output = "int32" if operator == "Multinomial" else "float"
    graph = parser.parse_graph(
        f"probe (float[1, 64] halves, float ratio, bool training) => ({output}[1, 64] y)"
        f"{{ {_PROBES[operator]} }}"
    )
    probe = helper.make_model(graph, ir_version=7, opset_imports=[helper.make_opsetid("", opset)])
    feeds = {name: from_array(array) for name, array in _PROBE_INPUTS.items()}
    draws = []
    for each in (runner, reference):
        try:
            with each.open(probe.SerializeToString()) as session:
                draws.append(each.run(session, feeds))
        except LibraryError:
            return False
    return not difference(draws[0], draws[1], Tolerance())
