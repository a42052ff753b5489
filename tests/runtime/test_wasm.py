"""Real WebAssembly builds, which are all `long`, and the custom operator example."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from examples.depthwise.rewrite import fuse
from ortbuild.archive.read import read_record, unpack_archive
from ortbuild.recipe.build_host import BuildHost
from ortbuild.toolchains.select import available_emscriptens
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify.consumer import build_consumer
from ortbuild.verify.launch import open_runner
from ortbuild.verify.models import generate_inputs
from ortbuild.verify.options import RunOptions
from ortbuild.verify.runner import Runner
from ortbuild.verify.suite import verify_archive
from ortbuild.verify.tensors import first_difference, from_array, to_array
from ortbuild.verify.values import LibraryError, Refused, Tolerance, UnsupportedValue
from tests.conftest import run_ortbuild
from tests.operators import GRAPHS
from tests.references import networks
from tests.references.graphs import Graph
from tests.references.microsoft import microsoft_glue, microsoft_library, microsoft_package
from tests.references.minilm import minilm, sentences
from tests.references.selections import EXAMPLE, SELECTIONS
from tests.stand_in import write_model
from tests.web import browser, needs_node

pytestmark = [pytest.mark.runtime, needs_node]
long = pytest.mark.long
XNNPACK_LIBRARY = (
    "--platform",
    "wasm",
    "--ep",
    "xnnpack",
    "--feature",
    "static,simd,threads,no-exception-catching",
)
BUILDS = SELECTIONS | {
    "library": XNNPACK_LIBRARY,
    "catching library": (*XNNPACK_LIBRARY[:-1], "static,simd,threads,wasm-exceptions"),
    "scalar library": ("--recipe", EXAMPLE, "--platform", "wasm", "--ep", "xnnpack", "--feature", "static"),
    "native example": ("--recipe", EXAMPLE),
}


@pytest.fixture(scope="module")
def built(real_build):
    return lambda name: Path(real_build(*BUILDS[name])["archive"])


@pytest.fixture
def opened(built, tmp_path):
    return lambda name, **options: open_runner(
        built(name), tmp_path / "a b", RunOptions(**options), Cache.default()
    )


@pytest.fixture(scope="module")
def native():
    with Runner(microsoft_library()) as runner:
        yield runner


def outputs_of(runner, model, feeds=None):
    with runner.open(model if isinstance(model, bytes) else model.SerializeToString()) as session:
        return session.outputs, runner.run(session, feeds or generate_inputs(session.inputs))


def assert_same(runner, model, reference, its_model=None, feeds=None, tolerance=Tolerance(1e-4, 1e-5)):  # noqa: B008
    ports, expected = outputs_of(reference, its_model or model, feeds)
    assert first_difference(ports, outputs_of(runner, model, feeds)[1], expected, tolerance) is None


@long
def test_it_is_at_most_60_percent_of_microsofts_size_and_names_no_folder_of_ours(built, opened, tmp_path):
    record = read_record(built("threads"))
    theirs = microsoft_glue().with_suffix(".wasm")
    assert Path(record.library).name == theirs.name
    assert record.files[record.library].size <= 0.6 * theirs.stat().st_size
    with opened("threads"):
        for name in (record.library, record.glue):
            assert (
                str(Cache.default().root).encode() not in (tmp_path / "a b" / record.stem / name).read_bytes()
            )


@long
@pytest.mark.parametrize("engine", ["node", "chromium", "firefox"])
def test_under_the_published_javascript_minilm_gives_the_native_embeddings(opened, native, engine):
    def embed(runner, name):
        pooled = to_array(outputs_of(runner, minilm(name).read_bytes(), sentences(2, 40))[1][0]).mean(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    where = None if engine == "node" else browser(engine).name
    with opened("threads", browser=where, web_package=microsoft_package()) as runner:
        np.testing.assert_allclose(embed(runner, "fp32"), embed(native, "fp32"), rtol=0, atol=1e-5)
        # Rounding moves values across quantization steps, and AVX2's integer kernels can saturate.
        assert (embed(runner, "quantized") * embed(native, "quantized")).sum(1).min() > 0.99


@long
def test_every_node_case_that_microsofts_module_passes_passes(built):
    checks = verify_archive(
        built("threads"), Cache.default(), Reporter(), conformance=True, reference=microsoft_glue()
    )
    assert checks[-1].status == "passed", checks[-1].detail
    assert sum(case.outcome == "passed" for case in checks[-1].cases) >= 1100


@long
def test_contrib_and_fused_operators_match_microsofts_module(opened, tmp_path):
    compared = 0
    with (
        opened("threads") as ours,
        open_runner(microsoft_glue(), tmp_path / "ms", RunOptions(), Cache.default()) as theirs,
    ):
        for name, graph in GRAPHS.items():
            try:
                ports, expected = outputs_of(theirs, graph.model(), graph.feeds())
            except (LibraryError, UnsupportedValue):
                continue
            actual = outputs_of(ours, graph.model(), graph.feeds())[1]
            assert first_difference(ports, actual, expected, Tolerance(1e-4, 1e-5)) is None, name
            compared += 1
    assert compared >= 100


@long
@pytest.mark.parametrize("name", ["threads", "relaxed", "scalar"])
def test_the_patched_kernels_are_right_on_random_shapes(opened, native, name):
    random = np.random.default_rng(1)
    with opened(name) as ours:
        for _ in range(40):
            rows, depth, columns = (int(random.choice([n, 8 * n])) for n in random.integers(1, 36, 3))
            left, right = (
                random.integers(0, 256, shape, np.uint8) for shape in ((rows, depth), (depth, columns))
            )
            zero = random.integers(0, 256, random.choice([1, columns]), np.uint8)
            graph = Graph(
                "y = MatMulInteger(a, b, za, zb)", {"a": left, "b": right, "za": zero[:1], "zb": zero}
            )
            wanted = (left.astype(np.int32) - zero[0]) @ (right.astype(np.int32) - zero)
            assert np.array_equal(to_array(outputs_of(ours, graph.model(), graph.feeds())[1][0]), wanted)
            floats = Graph("y = MatMul(a, b)", {"a": left / np.float32(255), "b": right / np.float32(255)})
            assert_same(ours, floats.model(), native, feeds=floats.feeds())
            shape = (2, 3, *random.integers(1, 12, 2).tolist())
            assert_same(
                ours, networks.convolutions(shape, [(3, 3, int(random.integers(1, 3)), True)]), native
            )


@long
def test_an_exception_becomes_an_error_with_its_message(opened):
    model = networks.depthwise((1, 1, 4, 4))
    model.graph.node[1].op_type = "Unheard"
    with opened("threads") as runner, pytest.raises(Refused, match="Unheard"):
        outputs_of(runner, model)


@pytest.mark.parametrize(
    "name",
    ["native example", pytest.param("example", marks=long), pytest.param("scalar library", marks=long)],
)
def test_the_fused_operator_equals_conv_then_relu(opened, native, name):
    random = np.random.default_rng(2)
    shapes = [(1, 2, height, width) for height in (1, 2, 3) for width in range(1, 14)]
    shapes += [tuple(random.integers(1, (3, 20, 70, 70)).tolist()) for _ in range(40)]
    with opened(name) as ours:
        for seed, shape in enumerate(shapes):
            pair = networks.depthwise(shape, seed=seed)
            fused, count = fuse(pair)
            assert count == 1
            assert_same(ours, fused, native, pair)
        assert_same(
            ours, fuse(networks.mobilenet())[0], native, networks.mobilenet(), tolerance=Tolerance(1e-3, 1e-4)
        )
        fused.graph.input[0].type.tensor_type.shape.dim[1].dim_value += 1
        with pytest.raises(Refused, match="DepthwiseConvRelu takes"):
            outputs_of(ours, fused)


@long
@pytest.mark.parametrize("name", ["library", "scalar library", "relaxed", "example"])
def test_mobilenet_runs_on_xnnpack(built, tmp_path, name):
    onnx.save(networks.mobilenet(), model := tmp_path / "net.onnx")
    compared = ("--model", model, "--reference", microsoft_library(), "--atol", 1e-4)
    outcome = run_ortbuild("verify", built(name), *compared, "--ep", "xnnpack", "--require", "all", "--json")
    assert outcome.status == 0, outcome.stdout
    assert "27 of 29 nodes ran on XnnpackExecutionProvider" in outcome.json["checks"][-1]["detail"]


@long
def test_a_cxx_program_with_webassemblys_exceptions_catches_one_and_runs_a_model(built, native, tmp_path):
    record, top = unpack_archive(built("catching library"), tmp_path / "unpacked")
    emscripten = available_emscriptens(BuildHost.current(), Cache.default())[0]
    project, folder = Path(__file__).with_name("consumers") / "exceptions", tmp_path / "build"
    variables = {"CMAKE_TOOLCHAIN_FILE": emscripten.cmake_file}
    assert not build_consumer(project, record, top, folder, variables, os.environ | emscripten.environment)
    model = networks.depthwise((1, 2, 4, 4))
    numbers = " ".join(map(str, model.SerializeToString()))
    said = subprocess.check_output(
        [emscripten.node, folder / "app.js"], input=numbers, text=True, timeout=120
    )
    caught, providers, values = said.splitlines()
    assert "protobuf parsing failed" in caught and "XnnpackExecutionProvider" in providers
    ones = {model.graph.input[0].name: from_array(np.ones((1, 2, 4, 4), np.float32))}
    expected = to_array(outputs_of(native, model, ones)[1][0]).ravel()
    np.testing.assert_allclose(list(map(float, values.split())), expected, atol=1e-5)
    assert expected.any()


@long
def test_minilm_on_xnnpack_takes_softmax_over_a_free_dimension(opened, native):
    with opened("example", ep="xnnpack") as ours:
        for length in (7, 40):
            model = minilm("fp32").read_bytes()
            assert_same(ours, model, native, feeds=sentences(2, length), tolerance=Tolerance(1e-3, 1e-4))


@long
def test_without_our_patch_xnnpack_fails_on_the_amalgam_files(tmp_path):
    (tmp_path / "r.toml").write_text('extends = "1.21"\nno_patches = ["wasm-xnnpack.patch"]\n')
    outcome = run_ortbuild(
        "build", "--recipe", tmp_path / "r.toml", *XNNPACK_LIBRARY, "--out", tmp_path, "--json"
    )
    assert (outcome.status, "src/amalgam/gen/scalar.c" in outcome.error["message"]) == (5, True)


@long
def test_webgpu_runs_matmul_and_softmax_on_long_rows_of_large_logits(built, tmp_path):
    random = np.random.default_rng(3)
    # Whole numbers, so that every order of addition gives the same logits. Some pass 88, where exp overflows.
    x, w = (random.integers(-4, 5, shape).astype(np.float32) for shape in ((5, 64), (64, 3001)))
    logits = x.astype(np.float64) @ w
    powers = np.exp(logits - logits.max(1, keepdims=True))
    assert logits.max(1).min() > 100
    graph = "(float[5, 64] x, float[64, 3001] w) => (float[5, 3001] y) { z = MatMul(x, w) y = Softmax(z) }"
    answer = (powers / powers.sum(1, keepdims=True)).astype(np.float32)
    model = write_model(tmp_path, graph, [x, w], [answer], opsets='"" : 17')
    there = ("--browser", browser("chromium").name, "--web-package", microsoft_package(), "--ep", "webgpu")
    outcome = run_ortbuild("verify", built("gpu"), *there, "--model", model, "--require", "model", "--json")
    check = outcome.json["checks"][-1]
    assert check["status"] == "passed", check
    assert "it matches the expected outputs" in check["detail"]
    assert int(check["detail"].split("; ")[-1].split()[0]) >= 2
