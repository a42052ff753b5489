"""A real CUDA archive where there is no GPU."""

import shutil
from pathlib import Path

import onnx
import pytest

from ortbuild.archive.read import read_record
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.size.report import compare, measure
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.cache import Cache
from tests.conftest import run_ortbuild
from tests.references import networks
from tests.references.minilm import minilm

pytestmark = [
    pytest.mark.runtime,
    pytest.mark.long,
    pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="has a GPU"),
]


@pytest.fixture(scope="module")
def built(real_build, tmp_path_factory):
    onnx.save(networks.resnet(), resnet := tmp_path_factory.mktemp("models") / "resnet.onnx")
    return real_build(
        "--ep",
        "cuda",
        "--cuda-arch",
        90,
        "--toolchain",
        "conda",
        "--model",
        minilm("fp32"),
        "--model",
        resnet,
    )


@pytest.fixture
def archive(built):
    return Path(built["archive"])


def pinned_libraries(*names):
    """Those that the build was made with."""
    host = BuildHost.current()
    (tools,) = check_readiness(
        resolve(Selection(eps=("cuda",)), host), host, Cache.default(), "conda"
    ).require()
    return [
        word
        for name in names
        for folder in tools.sdks[name].library_folders
        for word in ("--library-path", folder)
    ]


@pytest.mark.parametrize(
    ("present", "cause"),
    [
        ((), "cannot open shared object file"),
        (("cuda-toolkit",), "libcudnn.so.9: cannot open"),
        (("cuda-toolkit", "cudnn"), "CUDA driver version is insufficient"),
    ],
    ids=["no toolkit", "no cudnn", "no driver"],
)
def test_it_says_why_and_answers_on_the_cpu(archive, present, cause):
    outcome = run_ortbuild("verify", archive, "--ep", "cuda", *pinned_libraries(*present), "--json")
    assert outcome.status == 0, outcome.stderr
    checks = {check["name"]: check for check in outcome.json["checks"]}
    assert (checks["ep:cuda"]["status"], checks["fallback"]["status"]) == ("unverified", "passed")
    assert cause in checks["ep:cuda"]["detail"]
    assert "without libonnxruntime_providers_cuda.so" in checks["fallback"]["detail"]


def test_requiring_the_card_fails(archive):
    assert run_ortbuild("verify", archive, "--ep", "cuda", "--require", "ep").status == 1


def test_a_build_for_two_models_is_small_and_says_what_it_needs(built, default_archive):
    assert [check["status"] for check in built["checks"] if check["name"][:6] == "model:"] == ["passed"] * 2
    archive = Path(built["archive"])
    record, report = read_record(archive), measure(archive)
    assert report.bytes <= 25_000_000 and archive.stat().st_size <= 10_000_000
    assert (record.cuda.arches, record.cuda.driver) == (("90",), "580")
    assert {"libcudart.so.13", "libcudnn.so.9"} <= set(record.cuda.libraries)
    assert compare(report, measure(default_archive)).components[0].name == "cuda"
