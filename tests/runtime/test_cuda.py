"""A real CUDA archive where there is no GPU."""

import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from ortbuild.archive.read import read_record
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.size.report import compare, measure
from ortbuild.sources.fetch import fetch
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from tests.conftest import run_ortbuild
from tests.fork import patched_tree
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


def cuda_plan():
    return resolve(Selection(eps=("cuda",)), BuildHost.current())


def pinned_sdks():
    """Those that the build was made with."""
    (tools,) = check_readiness(cuda_plan(), BuildHost.current(), Cache.default(), "conda").require()
    return tools.sdks


def pinned_libraries(*names):
    folders = (folder for name in names for folder in pinned_sdks()[name].library_folders)
    return [word for folder in folders for word in ("--library-path", folder)]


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


@pytest.mark.parametrize(
    ("option", "cause"), [("use_tf32=0", "CUDA driver version is insufficient"), ("use_tf64=0", "use_tf64")]
)
def test_provider_options_reach_the_provider(archive, option, cause):
    libraries = pinned_libraries("cuda-toolkit", "cudnn")
    outcome = run_ortbuild("verify", archive, "--ep", "cuda", "--ep-option", option, *libraries, "--json")
    assert cause in next(check["detail"] for check in outcome.json["checks"] if check["name"] == "ep:cuda")


def test_the_attention_kernels_open_the_driver_only_when_they_need_it(built, tmp_path):
    """A build with those kernels takes an hour, so the file that opens the driver is compiled alone."""
    plan = cuda_plan()
    fetched = fetch(plan.sources, Cache.default(), Reporter())
    (header := tmp_path / "core/providers/cuda/cuda_common.h").parent.mkdir(parents=True)
    header.write_text("#define ORT_THROW(...) throw 1\n#define ORT_ENFORCE(holds) if (!(holds)) throw 1\n")
    includes = ["-I", tmp_path, "-I", pinned_sdks()["cuda-toolkit"].root / "include"]

    def load(name, patches):
        tree = patched_tree(replace(plan, patches=patches), fetched, tmp_path / name, Reporter())
        (source,) = tree["onnxruntime"].rglob("cudaDriverWrapper.cc")
        library = tmp_path / f"{name}.so"
        subprocess.run(["g++", "-shared", "-fPIC", *includes, source, "-o", library], check=True)
        return subprocess.run([sys.executable, "-c", f"import ctypes; ctypes.CDLL({str(library)!r})"])

    assert load("upstream", ()).returncode == -signal.SIGABRT
    assert load("patched", plan.patches).returncode == 0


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
