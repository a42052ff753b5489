"""The default archive gives the answers that Microsoft's library gives."""

import shlex
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from ortbuild.archive.read import unpack_archive
from ortbuild.binary.elf import read_elf
from ortbuild.checks.result import RUNTIME_CHECKS
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify import known_answers
from ortbuild.verify.capi import SLOTS
from ortbuild.verify.runner import Runner
from ortbuild.verify.suite import verify_archive
from ortbuild.verify.tensors import first_difference, from_array, to_array
from ortbuild.verify.values import Tolerance
from tests.kernels import api_functions
from tests.operators import GRAPHS
from tests.references.microsoft import microsoft_library
from tests.references.minilm import MODELS, minilm, sentences

pytestmark = pytest.mark.runtime


@pytest.fixture(scope="module")
def unpacked(default_archive, tmp_path_factory):
    record, top = unpack_archive(default_archive, tmp_path_factory.mktemp("unpacked"))
    return top, top / record.library


@pytest.fixture(scope="module")
def ours(unpacked):
    with Runner(unpacked[1]) as runner:
        yield runner


@pytest.fixture(scope="module")
def microsoft():
    with Runner(microsoft_library()) as runner:
        assert runner.load().version == "1.21.0"
        yield runner


def verify(archive, **options):
    return {check.name: check for check in verify_archive(archive, Cache.default(), Reporter(), **options)}


def test_every_standard_check_passes(default_archive):
    assert [check for check in verify(default_archive).values() if check.status != "passed"] == []


@pytest.mark.long
def test_the_static_library_links_by_itself_and_conforms(static_archive):
    checks = verify(static_archive, conformance=True, reference=microsoft_library())
    passed = {name for name, check in checks.items() if check.status == "passed"}
    details = [check.detail for check in checks.values()]
    assert passed >= {*RUNTIME_CHECKS, "contents", "exports", "executable-stack", "conformance"}, details
    assert "failed" not in {check.status for check in checks.values()}, details


@pytest.mark.long
def test_a_fully_static_program_ends_its_session(static_archive, tmp_path):
    top = unpack_archive(static_archive, tmp_path / "unpacked")[1]
    if not shutil.which("pkg-config"):
        pytest.skip("no pkg-config")
    query = ["pkg-config", "--cflags", "--libs", "--static", top / "lib/pkgconfig/libonnxruntime.pc"]
    flags = shlex.split(subprocess.check_output(query, text=True))
    source = known_answers.MODEL.with_name("example") / "host.c"
    subprocess.run(["gcc", "-static", source, *flags, "-o", tmp_path / "host"], check=True)
    subprocess.run([tmp_path / "host", "restart", known_answers.MODEL], check=True)


def test_the_library_is_small_and_exports_only_the_c_api(unpacked):
    library = unpacked[1]
    facts = read_elf(library)
    assert library.stat().st_size <= 11_500_000
    assert facts.exports == ("OrtGetApiBase", "OrtSessionOptionsAppendExecutionProvider_CPU")
    assert not facts.executable_stack


def test_the_slots_are_those_of_the_header(unpacked):
    names = api_functions(unpacked[0] / "include/onnxruntime/onnxruntime_c_api.h")
    assert {name: names.index(name) for name in SLOTS} == SLOTS


@pytest.mark.parametrize("name", MODELS)
def test_minilm_gives_the_same_embeddings(ours, microsoft, name):
    mask = (np.arange(48) < np.array([[48], [31], [7]])).astype(np.int64)
    feeds = sentences(3, 48) | {"attention_mask": from_array(mask)}

    def embed(runner):
        with runner.open(minilm(name).read_bytes()) as session:
            states = to_array(runner.run(session, feeds)[0])
        pooled = (states * mask[..., None]).sum(1)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    expected = embed(microsoft)
    assert expected.shape == (3, 384)
    assert expected[0] @ expected[2] < 0.9, "different sentences must give different embeddings"
    np.testing.assert_allclose(embed(ours), expected, rtol=0, atol=1e-5)


def test_every_node_case_that_microsoft_passes_passes(default_archive):
    check = verify(default_archive, conformance=True, reference=microsoft_library())["conformance"]
    assert [
        case for case in check.cases if case.outcome not in ("passed", "skipped") and not case.excused
    ] == []
    assert check.status == "passed"
    assert sum(case.outcome == "passed" for case in check.cases) >= 1095


def test_no_node_case_fails_beyond_upstreams_own_list(default_archive):
    check = verify(default_archive, conformance=True)["conformance"]
    assert check.status == "passed", check.detail


@pytest.mark.parametrize("name", GRAPHS)
def test_a_fused_or_contrib_operator_matches(ours, microsoft, tmp_path, name):
    graph, optimized = GRAPHS[name], tmp_path / "optimized.onnx"

    def run(runner):
        with runner.open(graph.model(), optimized=optimized) as session:
            outputs = runner.run(session, graph.feeds())
        return session.outputs, outputs, sorted(node.op_type for node in onnx.load(optimized).graph.node)

    ports, expected, their_operators = run(microsoft)
    _, actual, our_operators = run(ours)
    assert "-nan-" in name or len(np.unique(to_array(expected[0]))) > 2, "the inputs show too little"
    assert graph.becomes is None or graph.becomes in our_operators
    assert our_operators == their_operators
    assert first_difference(ports, actual, expected, Tolerance(rtol=1e-4, atol=1e-5)) is None
