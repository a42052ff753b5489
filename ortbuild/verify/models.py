"""Run a user's model, and compare its outputs with its test data or with a reference build."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import onnx

from ortbuild.checks.result import Check, worst_status
from ortbuild.model.noise import seeded_copy
from ortbuild.util.errors import InputError
from ortbuild.verify.cases import Sample, data_sets, read_sample
from ortbuild.verify.inputs import UserModel
from ortbuild.verify.noise import why_incomparable
from ortbuild.verify.tensors import first_difference, from_array, is_float
from ortbuild.verify.values import (
    STRING,
    LibraryError,
    ModelRunner,
    Port,
    Refused,
    Session,
    Tolerance,
    UnsupportedValue,
    Value,
)

_ELEMENT_LIMIT = 100_000_000
_FREE_SIZE = 32
_INPUTS_ADVICE = "Pass --inputs FILE.npz, or put inputs in test_data_set_0 beside the model"


def generate_inputs(
    ports: tuple[Port, ...], sizes: Mapping[str, int] = {}, batch: int = 1
) -> dict[str, Value]:
    """Seeded values. Integers are 0 or 1, which suits token ids, indices and flags alike."""
    free = {size for port in ports for size in port.shape if isinstance(size, str) and size}
    if unknown := sorted(sizes.keys() - free):
        advice = (
            f"Its free dimensions are {', '.join(sorted(free))}." if free else "It has no free dimension."
        )
        raise InputError("usage", f"The model has no free dimension {unknown[0]!r}.", advice)
    random = np.random.default_rng(0)
    batches = {port.shape[0] for port in ports if port.shape} - {""}
    feeds: dict[str, Value] = {}
    for port in ports:
        if port.kind == "optional":
            continue
        if port.kind != "tensor" or not port.element_type:
            raise UnsupportedValue(
                f"the {port.kind} input {port.name!r} cannot be generated. {_INPUTS_ADVICE}"
            )
        shape = [
            size
            if isinstance(size, int)
            else sizes.get(size, batch if axis == 0 or size in batches else _FREE_SIZE)
            for axis, size in enumerate(port.shape)
        ]
        if math.prod(shape) > _ELEMENT_LIMIT:
            raise UnsupportedValue(
                f"the input {port.name!r} has over {_ELEMENT_LIMIT:,} elements. {_INPUTS_ADVICE}"
            )
        if is_float(port.element_type):
            values = random.standard_normal(shape, np.float32)
        else:
            values = random.integers(1 if "mask" in port.name.lower() else 0, 2, shape, np.uint8)
        if port.element_type == onnx.TensorProto.FLOAT8E8M0:
            values = np.abs(values)  # It has no sign.
        if port.element_type == STRING:
            values = values.astype(str)
        feeds[port.name] = from_array(values.astype(onnx.helper.tensor_dtype_to_np_dtype(port.element_type)))
    return feeds


def check_model(
    model: UserModel,
    runner: ModelRunner,
    reference: ModelRunner | None,
    tolerance: Tolerance,
    reference_name: str = "the reference",
) -> Check:
    """The outputs match the expected ones, the reference's, or on another provider the CPU's. A float matches
    within `atol + rtol * abs(expected)`, by default 1e-5 and 1e-3, a 16-bit one may be a step off, and NaN
    matches NaN. Generated floats are normal, integers are 0 or 1, and masks are all ones. A free dimension is
    1 if it is some input's first, and otherwise 32.
    """
    with tempfile.TemporaryDirectory() as scratch:
        seeded = seeded_copy(model.model, Path(scratch))
        try:
            results = list(_check_samples(model, seeded, runner, reference, tolerance, reference_name))
        except LibraryError as error:
            results = [Check(model.name, "failed", str(error))]
        except UnsupportedValue as error:
            results = [Check(model.name, "unverified", str(error))]
    detail = "; ".join(check.detail for check in results)
    return Check(model.name, worst_status(results), detail.replace(str(seeded.absolute()), seeded.name))


def _check_samples(
    model: UserModel,
    seeded: Path,
    runner: ModelRunner,
    reference: ModelRunner | None,
    tolerance: Tolerance,
    reference_name: str,
) -> Iterator[Check]:
    """It stops at the first that fails."""
    path, name = model.model.path, model.name
    seeds = ", with fixed seeds" if seeded != path else ""
    with ExitStack() as stack:
        session = stack.enter_context(runner.open(seeded))
        for number, sample in enumerate(model.inputs or samples_for(path, session)):
            if number and seeds:  # The reference draws from the start for each sample.
                stack.close()
                session = stack.enter_context(runner.open(seeded))
            expected, baseline, source = sample.expected, "the expected outputs", None
            if expected is None and reference:
                expected = _reference_outputs(seeded, sample, reference)
                baseline, source = reference_name + seeds, reference
            is_generated = expected is None and not model.inputs and not data_sets(path)
            actual = _run(runner, session, sample, generated=is_generated)
            if expected is None:
                detail = "it runs, but there was nothing to compare its outputs with"
                yield Check(name, "passed", f"{sample.name}: {detail}")
            elif not (mismatch := first_difference(session.outputs, actual, expected, tolerance)):
                yield Check(name, "passed", f"{sample.name}: it matches {baseline}")
            elif why := why_incomparable(model.model, seeded, sample.feeds, runner, source):
                yield Check(name, "unverified", f"{sample.name}: {why}")
            else:
                yield Check(name, "failed", f"{sample.name}, against {baseline}: {mismatch}")
                return


def first_sample(
    model: Path, session: Session, sizes: Mapping[str, int] = {}, batch: int | None = None
) -> Sample:
    """With sizes for free dimensions the inputs are generated, whatever test data the model has."""
    if batch and not any(isinstance(port.shape[0], str) for port in session.inputs if port.shape):
        raise InputError("usage", "The model's batch size is fixed.", "Leave out --batch.")
    if sizes or batch:
        return Sample("generated inputs", generate_inputs(session.inputs, sizes, batch or 1), None)
    return next(samples_for(model, session))


def samples_for(model: Path, session: Session) -> Iterator[Sample]:
    if folders := data_sets(model):
        yield from (read_sample(folder, session) for folder in folders)
    else:
        yield Sample("generated inputs", generate_inputs(session.inputs), None)


def _run(runner: ModelRunner, session: Session, sample: Sample, *, generated: bool) -> list[Value]:
    try:
        return runner.run(session, sample.feeds)
    except Refused as error:
        hint = f" (The inputs may not suit the model. {_INPUTS_ADVICE}.)" if generated else ""
        raise Refused(f"{sample.name}: {error}{hint}") from error


def _reference_outputs(model: Path, sample: Sample, reference: ModelRunner) -> list[Value]:
    try:
        with reference.open(model) as session:
            return reference.run(session, sample.feeds)
    except LibraryError as error:
        raise UnsupportedValue(f"the reference cannot run it on {sample.name}: {error}") from error
