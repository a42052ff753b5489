import json
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from ortbuild.checks.receipt import read_receipt, write_receipt
from ortbuild.checks.result import Check, problems
from ortbuild.util.errors import InputError
from ortbuild.verify import known_answers
from ortbuild.verify.conformance import CaseResult, Conformance, summarize_cases
from ortbuild.verify.deviations import read_deviations
from ortbuild.verify.models import generate_inputs
from ortbuild.verify.tensors import difference, from_array, to_array
from ortbuild.verify.values import Port, Tolerance, UnsupportedValue


def tensor(values, dtype=np.float32):
    return from_array(np.array(values, dtype))


@pytest.mark.parametrize(
    ("actual", "expected", "message"),
    [
        (tensor([1.0005, np.nan, np.inf]), tensor([1, np.nan, np.inf]), None),
        (tensor([1, 1.002]), tensor([1, 1]), "1 of 2 values differ, first at 1: 1.002, not 1.0"),
        (tensor([np.nan]), tensor([1]), "nan, not 1.0"),
        (tensor([1]), tensor([np.nan]), "1.0, not nan"),
        (tensor([-np.inf]), tensor([np.inf]), "-inf, not inf"),
        (tensor([2**60 + 1], np.int64), tensor([2**60], np.int64), "1 of 1"),
        (tensor([1], np.int32), tensor([1], np.int64), "int32[1], not int64[1]"),
        (tensor([[1]]), tensor([1]), "float[1, 1], not float[1]"),
        (tensor([1 + 2**-7], ml_dtypes.bfloat16), tensor([1], ml_dtypes.bfloat16), None),
        (tensor([1 + 2**-6], ml_dtypes.bfloat16), tensor([1], ml_dtypes.bfloat16), "1 of 1"),
        (tensor([1, -2, 3], ml_dtypes.int4), tensor([1, -2, 4], ml_dtypes.int4), "first at 2"),
        (tensor([1 + 1j], np.complex64), tensor([1 - 1j], np.complex64), "1 of 1"),
        (tensor(["a", "é"], object), tensor(["a", "e"], object), "first at 1"),
        ([tensor([1]), tensor([2])], [tensor([1]), tensor([3])], "item 1: "),
        ([tensor([1])], [], "a sequence of 1, not a sequence of 0"),
        (None, tensor(1), "no value, not float[]"),
        (None, None, None),
    ],
)
def test_difference(actual, expected, message):
    found = difference(actual, expected, Tolerance())
    assert found is None if message is None else message in found


@given(arrays(np.float16, array_shapes(min_dims=0, min_side=0)))
def test_an_array_survives_the_round_trip(array):
    back = to_array(from_array(array))
    assert (back.shape, back.dtype, back.tobytes()) == (array.shape, array.dtype, array.tobytes())


def test_the_built_in_model_is_its_source():
    model = onnx.parser.parse_model(known_answers.MODEL.with_suffix(".onnxtxt").read_text())
    assert onnx.load(known_answers.MODEL) == model, (
        "Write it again: onnx.save(onnx.parser.parse_model(text), path)"
    )


def test_generated_inputs_are_seeded_and_agree_on_free_dimensions():
    ports = (
        Port("ids", "tensor", onnx.TensorProto.INT64, ("batch", "length")),
        Port("Attention_Mask", "tensor", onnx.TensorProto.INT64, ("batch", "length")),
        Port("state", "tensor", onnx.TensorProto.FLOAT, (2, "batch", "")),
    )
    feeds = generate_inputs(ports)
    assert feeds == generate_inputs(ports)
    assert [value.shape for value in feeds.values()] == [(1, 32), (1, 32), (2, 1, 32)]
    assert set(to_array(feeds["ids"]).flat) == {0, 1}
    assert to_array(feeds["Attention_Mask"]).all()


def test_a_huge_input_is_not_generated():
    with pytest.raises(UnsupportedValue, match="over 100,000,000 elements"):
        generate_inputs((Port("x", "tensor", 1, (2**20, 2**20)),))


def test_deviations_come_from_the_cpu_lists_only(tmp_path):
    (tmp_path / "filters.jsonc").write_text(
        """{ // See https://example.org
        "current_failing_tests": ["^test_a_cpu", "^test_b_cuda", ["opset9", "^test_c"], // "^test_d"
                                  "^test_to_FLOAT_cpu"],
        "current_failing_tests_DNNL": ["^test_e"]}"""
    )
    overrides = {"rtol_default": 0.1, "atol_default": 0.2, "rtol_overrides": {}}
    (tmp_path / "overrides.jsonc").write_text(json.dumps(overrides | {"atol_overrides": {"test_a": 3}}))
    deviations = read_deviations(tmp_path)
    names = [
        "test_a",
        "test_a_more",
        "test_b",
        "test_c",
        "test_d",
        "test_e",
        "test_to_FLOAT16",
        "test_FLOAT16",
    ]
    assert [name for name in names if deviations.covers(name)] == ["test_a", "test_to_FLOAT16"]
    assert (deviations.tolerance("test_a"), deviations.tolerance("x")) == (
        Tolerance(0.1, 3),
        Tolerance(0.1, 0.2),
    )
    (tmp_path / "overrides.jsonc").write_text("{}")
    with pytest.raises(InputError, match="rtol_default"):
        read_deviations(tmp_path)


@pytest.mark.parametrize(
    ("cases", "status"),
    [
        (
            [CaseResult("a", "passed"), CaseResult("b", "wrong", excused=True), CaseResult("c", "skipped")],
            "passed",
        ),
        ([CaseResult("a", "passed"), CaseResult("b", "refused")], "failed"),
        ([CaseResult("b", "refused", excused=True)], "unverified"),
        ([], "unverified"),
    ],
)
def test_conformance_status(cases, status):
    assert summarize_cases(cases, "the reference").status == status


@pytest.mark.parametrize(
    ("required", "count"), [((), 1), (("load",), 1), (("glibc",), 2), (("model",), 2), (("all",), 3)]
)
def test_unverified_is_a_problem_only_when_required(required, count):
    statuses = {"load": "passed", "exports": "failed", "glibc": "unverified", "model:a.onnx": "unverified"}
    assert len(problems([Check(name, status, "") for name, status in statuses.items()], required)) == count


def test_a_receipt_holds_only_for_the_same_bytes(tmp_path):
    archive = tmp_path / "a.tar.zst"
    archive.write_bytes(b"one")
    assert read_receipt(archive) is None
    receipt = write_receipt(archive, [Conformance("conformance", "failed", "é", (CaseResult("a", "wrong"),))])
    assert receipt == Path(f"{archive}.checks.json")
    assert "cases" not in receipt.read_text()
    assert read_receipt(archive) == (Check("conformance", "failed", "é"),)
    archive.write_bytes(b"two")
    assert read_receipt(archive) is None


@pytest.mark.parametrize(
    ("old", "new"), [(b"}", b""), (b"passed", b"fine"), (b'"format": 1', b'"format": 2'), (b"load", b"\xff")]
)
def test_a_damaged_receipt_is_no_receipt(tmp_path, old, new):
    archive = tmp_path / "a.tar.zst"
    archive.write_bytes(b"one")
    receipt = write_receipt(archive, [Check("load", "passed", "")])
    receipt.write_bytes(receipt.read_bytes().replace(old, new))
    assert read_receipt(archive) is None
