"""The kernels that our patches rewrite give the very bits that Microsoft's give."""

import numpy as np
import pytest

from benchmarks.operator_models import operator_models
from ortbuild.archive.read import unpack_archive
from ortbuild.verify.runner import Runner
from ortbuild.verify.tensors import first_difference, to_array
from ortbuild.verify.values import Tolerance
from tests.references.graphs import Graph, f, ids, op, random, u8
from tests.references.microsoft import microsoft_library

pytestmark = pytest.mark.runtime

_EDGES = np.float32([0, 1, 3, 0.1, 2**24, 2**24 - 1, 2**31, 1e-45, 1e-38, 3e38, np.inf, np.nan])
_SIGNED = np.concatenate([_EDGES, -_EDGES])
_ANY_FLOATS = random.integers(0, 2**32, (2, 50_000), np.uint32).view(np.float32)
_NEAR = f(50_000)
_MULTIPLES = _NEAR * random.integers(0, 2**25, 50_000).astype(np.float32)
_TEXTS = np.array(["", " ", "a", " a  b c ", "a\tb", "é  ü"], dtype=object)
_SEEDED = "seed=7.0, shape=[20000]"

EXACT = {
    "Mod-edges": op("Mod<fmod=1>", _SIGNED[:, None], _SIGNED, fed=2),
    "Mod-any": op("Mod<fmod=1>", *_ANY_FLOATS, fed=2),
    "Mod-multiples": op("Mod<fmod=1>", _MULTIPLES, _NEAR, fed=2),
    "Mod-scalar": op("Mod<fmod=1>", 100 * f(99), np.float32(0.7), fed=2),
    "Mod-integers": op("Mod<fmod=1>", ids(99, 50) - 50, ids(9, 50) + 1, fed=2),
    "Pow-empty": op("Pow", f(0, 3), np.float32(2), fed=2),
    "BitwiseXor": op("BitwiseXor", ids(99, 3, 37), ids(99, 37), fed=2),
    "Equal-64-bit": op("Equal", *ids(3, 2, 77, dtype=np.int64), fed=2),
    "Less-64-bit": op("Less", np.tile(_SIGNED, 3).astype(np.float64), np.float64(1), fed=2),
    "GatherND": op("GatherND", f(5, 6, 2), ids(5, 9, 2, dtype=np.int64), fed=2),
    "GatherND-batches": op("GatherND<batch_dims=1>", f(3, 6, 2), ids(6, 3, 4, 1, dtype=np.int64), fed=2),
    "StringSplit": op("StringSplit", _TEXTS, outputs=2),
    "StringSplit-once": op("StringSplit<maxsplit=1>", _TEXTS, outputs=2),
    "Transpose": op("Transpose<perm=[0, 2, 1, 3]>", f(2, 5, 3, 7)),
    "Dropout": op("Dropout<seed=3>", f(5000), np.float32(0.3), np.bool_(True), outputs=2),
    "QLinearSoftmax": op(
        "ms.QLinearSoftmax<axis=-1, opset=13>",
        u8(900, 5),
        np.float32(0.02),
        np.uint8(9),
        np.float32(1 / 256),
        np.uint8(0),
    ),
    "Multinomial": op("Multinomial<seed=3.0, sample_size=500>", f(4, 30)),
    **{name: op(name, np.concatenate([_SIGNED, np.arange(-9, 9, 0.25, "f")])) for name in ("Round", "Floor")},
}
for kind in ("Uniform", "Normal"):
    for dtype in (1, 11):
        EXACT[f"Random{kind}-{dtype}"] = Graph(f"y = Random{kind}<{_SEEDED}, dtype={dtype}>()", {})
for axis in (0, 1, -1):
    whole = np.arange(-9, 9).reshape(3, 6)
    EXACT[f"OneHot-{axis}"] = op(f"OneHot<axis={axis}>", whole, np.int64(5), np.float32([2, 3]))
    fractions = np.float32([[0, 0.5, 4, 4.5], [5, -1, -0.5, np.nan], [np.inf, -np.inf, -5, -6]])
    EXACT[f"OneHot-float-{axis}"] = op(f"OneHot<axis={axis}>", fractions, np.float32(5), np.float32([2, 3]))
    for largest in (0, 1):
        # Many ties, and the best element last.
        values = ids(20, 300, 300).astype(np.float32)
        values[-1], values[:, -1] = 40 * largest - 10, 50 * largest - 20
        EXACT[f"TopK-{axis}-{largest}"] = op(
            f"TopK<axis={axis}, {largest=}>", values, np.int64([3]), outputs=2
        )
for shape in ("strides=[8], pads=[4, 4]", "dilations=[3], pads=[5, 0]", "strides=[3], output_padding=[2]"):
    EXACT[f"ConvTranspose-{shape}"] = op(f"ConvTranspose<{shape}, group=2>", f(2, 4, 11), f(4, 3, 16))

for shape in ("strides=[2, 2], pads=[1, 1, 1, 1]", "dilations=[2, 3], pads=[0, 4, 1, 3]"):
    EXACT[f"ConvTranspose-{shape}"] = op(f"ConvTranspose<{shape}>", f(1, 2, 5, 3), f(2, 3, 3, 4))

# Whole blocks of channels and a part of one, with rows that end within a tile.
for channels, side in ((32, 8), (40, 7), (16, 3)):
    EXACT[f"Conv-{channels}-{side}"] = op("Conv", f(2, channels, side, side), f(channels, channels, 1, 1))

for pads in ([0, 0, 0, 0], [1, 1, 1, 1]):
    EXACT[f"MaxpoolWithMask-{pads[0]}"] = op(
        f"ms.MaxpoolWithMask<kernel_shape=[2, 3], {pads=}>",
        f(1, 2, 9, 9),
        np.int32([0, *ids(4, 80)]).reshape(1, 1, 9, 9),
        fed=2,
    )
for length in (3, 8, 77):
    EXACT[f"DequantizeLinear-{length}"] = op("DequantizeLinear", u8(length), np.float32(0.3), np.uint8(9))
for reduction in ("Sum", "Max", "Prod", "LogSumExp"):
    EXACT[f"Reduce{reduction}-empty"] = op(f"Reduce{reduction}", f(2, 0, 3), np.int64([1]))

_TYPES = {"double": 11, "float16": 10, "bfloat16": 16, "int64": 7, "bool": 9, "float8": 19}
_FOR_FLOAT8 = np.concatenate([_SIGNED, f(500), 300 * f(500), f(500) / 300])
for name, other in _TYPES.items():
    for float8, saturate in ((17, 1), (18, 0), (20, 1)):
        # What is infinite or not a number has no integer.
        values = (50 * f(500)).clip(-200, 200) if name == "int64" else _FOR_FLOAT8
        casts = f"a = Cast<to={other}>(x) b = Cast<to={float8}, {saturate=}>(a) c = Cast<to={other}>(b)"
        EXACT[f"Cast-{name}-{float8}"] = Graph(f"{casts} y = Cast<to=1>(c)", {"x": values})


@pytest.fixture(scope="module")
def runners(default_archive, tmp_path_factory):
    record, top = unpack_archive(default_archive, tmp_path_factory.mktemp("unpacked"))
    with Runner(top / record.library) as ours, Runner(microsoft_library()) as microsoft:
        yield ours, microsoft


def run(runner, graph):
    with runner.open(graph.model()) as session:
        return session.outputs, runner.run(session, graph.feeds())


@pytest.mark.parametrize("name", EXACT)
def test_a_rewritten_kernel_gives_the_same_bits(runners, name):
    (_, actual), (_, expected) = (run(runner, EXACT[name]) for runner in runners)
    for ours, theirs in zip(map(to_array, actual), map(to_array, expected), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
        if ours.dtype.kind == "f":
            numbers = ~np.isnan(theirs)
            np.testing.assert_array_equal(np.signbit(ours[numbers]), np.signbit(theirs[numbers]))


def test_the_inverse_of_float16_is_no_further_from_the_exact_one(runners):
    matrices = (f(20, 9, 9) + 4 * np.eye(9)).astype(np.float16)
    exact = np.linalg.inv(matrices.astype(np.float64))
    ours, theirs = (
        np.abs(to_array(run(runner, op("ms.Inverse", matrices))[1][0]) - exact).max(axis=(1, 2))
        for runner in runners
    )
    assert (ours <= theirs).all()


def test_every_model_of_the_operator_benchmark_gives_microsofts_answer(runners):
    differences = {}
    for name, graph in operator_models().items():
        (ports, actual), (_, expected) = (run(runner, graph) for runner in runners)
        is_unseeded = "Random" in name or name == "Multinomial"
        if not is_unseeded and (found := first_difference(ports, actual, expected, Tolerance(1e-4, 1e-5))):
            differences[name] = found
    assert differences == {}
