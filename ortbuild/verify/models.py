"""Run a user's model, and compare its outputs with its test data or with a reference build."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

from ortbuild.checks.result import Check, model_check
from ortbuild.util.errors import InputError
from ortbuild.verify.cases import Sample, data_sets, read_sample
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
_INPUTS_ADVICE = "Put inputs in test_data_set_0 beside the model"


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
    model: Path,
    runner: ModelRunner,
    reference: ModelRunner | None,
    tolerance: Tolerance,
    reference_name: str = "the reference",
) -> Check:
    name, details = model_check(model), []
    try:
        with runner.open(model) as session:
            for sample in samples_for(model, session):
                expected, baseline = sample.expected, "the expected outputs"
                if expected is None and reference:
                    expected, baseline = _reference_outputs(model, sample, reference), reference_name
                actual = _run(runner, session, sample, generated=expected is None and not data_sets(model))
                if expected is None:
                    details.append(
                        f"{sample.name}: it runs, but there was nothing to compare its outputs with"
                    )
                elif mismatch := first_difference(session.outputs, actual, expected, tolerance):
                    return Check(name, "failed", f"{sample.name}, against {baseline}: {mismatch}")
                else:
                    details.append(f"{sample.name}: it matches {baseline}")
    except LibraryError as error:
        return Check(name, "failed", str(error))
    except UnsupportedValue as error:
        return Check(name, "unverified", str(error))
    return Check(name, "passed", "; ".join(details))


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
