"""Microsoft's newest runtime and two vendors' plugins, from their packages to a host that runs them."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

from benchmarks.model_files import model_file, real_models
from ortbuild.archive.read import read_record
from ortbuild.checks.result import problems
from ortbuild.pipeline.bench import BenchOptions, bench
from ortbuild.pipeline.build import import_package
from ortbuild.pipeline.options import BuildOptions, ManifestOffer
from ortbuild.recipe.devices import detect_devices
from ortbuild.recipe.model import PackageEntry, Variant
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from ortbuild.verify.capi import PLUGIN_SLOTS, SLOTS
from ortbuild.verify.options import RunOptions
from ortbuild.verify.suite import verify_archive
from tests import conda_forge
from tests.kernels import api_functions
from tests.references.microsoft import microsoft_library
from tests.references.minilm import minilm
from tests.releases import Key, Publisher, install
from tests.web import browser

pytestmark = [pytest.mark.runtime, pytest.mark.long]

HOST = Path(__file__).parents[2] / "examples/host/host.c"
HAS_INTEL_CPU = "cpu:intel" in detect_devices()
WHEELS = {
    "runtime": (
        "onnxruntime-1.32.0-cp311-cp311-manylinux_2_28_x86_64.whl",
        "5a34fc4dfeb5a7b4a74c95dcba1e773d722abda720b474edf1b0c419dc6d163d",
    ),
    "webgpu": (
        "onnxruntime_ep_webgpu-0.5.0-py3-none-manylinux_2_28_x86_64.whl",
        "b6baa3e223d9a679023388b1179e5597b6bc0d282ba72f2afe38d46ef37deeb4",
    ),
    "openvino": (
        "onnxruntime_ep_openvino-1.8.1-py3-none-manylinux_2_28_x86_64.whl",
        "3832643158c8c187fcab6db661cde2a8c06a2b3559d95d0f2411ac0e51c5e924",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def swiftshader():
    """Chromium's software adapter, and its Vulkan loader."""
    folders = (browser("chromium").program.resolve().parent, Path("/usr/lib/chromium"))
    driver = next((file for folder in folders for file in folder.glob("vk_swiftshader_icd.json")), None)
    if not driver:
        pytest.skip("This Chromium has no SwiftShader")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_ICD_FILENAMES", str(driver))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        yield driver.parent


@pytest.fixture(scope="module")
def release(tmp_path_factory, swiftshader):
    """The archives by name, the published manifest, and its key."""
    folder = tmp_path_factory.mktemp("release")
    publisher, archives = Publisher(folder / "dist", key := Key(folder)), {}
    for name, (file, digest) in WHEELS.items():
        options = BuildOptions(
            out=publisher.folder,
            offer=ManifestOffer(publisher.manifest, "app", ">=1"),
            runtime=archives.get("runtime"),
            library_path=(swiftshader,),
        )
        variant = Variant(package=PackageEntry(file=file, digest=f"sha256:{digest}"))
        archives[name] = import_package("1.21", variant, options, Reporter()).archive
    publisher.publish(folder / "store", allowed=() if HAS_INTEL_CPU else ("ep:openvino",))
    return archives, folder / "store/manifest.json", key


@pytest.fixture(scope="module")
def headers(tmp_path_factory):
    """Those of conda-forge's ONNX Runtime 1.24.2, as no wheel has any."""
    prefix = tmp_path_factory.mktemp("headers") / "prefix"
    conda_forge.install(prefix, "onnxruntime-cpp ==1.24.2 *_cpu", dependencies=False)
    return next(prefix.rglob("onnxruntime_c_api.h")).parent


def model_checks(release, ep, swiftshader, *models):
    options = RunOptions(runtime=release[0]["runtime"], library_path=(swiftshader,), seconds=600)
    checks = verify_archive(release[0][ep], Cache.default(), Reporter(), options, models=models)
    assert problems(checks, ["all"]) == []
    print(*(check.detail for check in checks[-len(models) :]), sep="\n")
    return checks[-len(models) :]


def test_only_a_client_with_a_gpu_downloads_the_add_on(release, tmp_path, record_property):
    archives, manifest, key = release
    downloads = {}
    for device in ("none", "gpu"):
        done = install(manifest, tmp_path / device, key, eps=["webgpu"], devices=[device])
        downloads[device] = [each.downloaded for each in (done, *done.add_ons)]
    runtime, plugin = (archives[name].stat().st_size for name in ("runtime", "webgpu"))
    assert downloads == {"none": [runtime], "gpu": [runtime, plugin]}
    record_property("downloads", downloads)
    print(json.dumps(downloads))


def test_minilm_and_a_4_bit_decoder_give_the_cpus_answers_on_webgpu(release, swiftshader, tmp_path):
    source = model_file(next(model for model in real_models() if model.name == "smollm2-int4"))
    # One token. For a prompt, this plugin's attention is wrong on SwiftShader: see docs/support.md.
    shutil.copytree(source.parent, tmp_path / "decoder", ignore=shutil.ignore_patterns("test_data_set_1"))
    # At accuracy level 4 each provider may round the activations to 8 bits, in a way of its own.
    model = onnx.load(decoder := tmp_path / "decoder" / source.name)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    onnx.save(model, decoder)
    for check in model_checks(release, "webgpu", swiftshader, minilm("fp32"), decoder):
        assert "ran on WebGpuExecutionProvider" in check.detail and "a software adapter" in check.detail


@pytest.mark.skipif(not HAS_INTEL_CPU, reason="Intel's plugin takes only Intel's CPUs")
def test_minilm_gives_the_cpus_answers_on_openvino(release, swiftshader):
    (check,) = model_checks(release, "openvino", swiftshader, minilm("fp32"))
    assert "ran on OpenVINOExecutionProvider" in check.detail


def test_only_a_client_with_an_intel_device_gets_openvino(release, tmp_path):
    (add_on,) = install(release[1], tmp_path, release[2], eps=["openvino"], devices=["cpu:intel"]).add_ons
    assert add_on.id == read_record(release[0]["openvino"]).id
    assert not install(release[1], tmp_path, release[2], eps=["openvino"], devices=["cpu:amd"]).add_ons


def test_bench_never_calls_a_software_adapter_a_gpu(release, swiftshader, square):
    options = BenchOptions(seconds=0, run=RunOptions(library_path=(swiftshader,)))
    files = [release[0][name] for name in ("runtime", "webgpu")]
    on_cpu, on_plugin = bench(files, square, options, Cache.default(), Reporter()).results
    assert (on_cpu.device, on_plugin.device) == (None, "a software adapter")
    assert on_plugin.timing.name.endswith("on a software adapter")
    assert on_plugin.placement.nodes == {"WebGpuExecutionProvider": 1}


def test_the_slots_are_those_of_the_header(headers):
    names = api_functions(headers / "onnxruntime_c_api.h")
    assert {name: names.index(name) for name in SLOTS | PLUGIN_SLOTS} == SLOTS | PLUGIN_SLOTS


@pytest.fixture
def square(tmp_path):
    text = '<ir_version: 8, opset_import: ["" : 17]> g (float[N] x) => (float[N] y) { y = Mul(x, x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "square.onnx")
    return tmp_path / "square.onnx"


def test_the_example_host_answers_whatever_is_wrong_with_its_add_on(
    release, headers, swiftshader, square, tmp_path
):
    flags = ("-Wall", "-Werror", "-DHOST_API_VERSION=21", f"-I{headers}", "-ldl")
    subprocess.run(["cc", HOST, *flags, "-o", tmp_path / "host"], check=True)
    done = install(release[1], tmp_path / "runtime", release[2], eps=["webgpu"], devices=["gpu"])
    plugin = done.add_ons[0].library

    def says(runtime=done.library, *, has_adapter=True):
        variables = {"LD_LIBRARY_PATH": str(swiftshader)}
        variables |= (
            {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"} if has_adapter else {"VK_ICD_FILENAMES": "none"}
        )
        command = [tmp_path / "host", "--add-on", plugin, square, runtime]
        ran = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert (ran.returncode, ran.stdout) == (0, "1 4 9\n"), ran.stderr
        return ran.stderr

    assert "using WebGpuExecutionProvider" in says()
    assert "using the CPU" in says(has_adapter=False)
    assert "the runtime is too old for plugins" in says(microsoft_library())
    assert "below the minimum required version" in says(microsoft_library("1.23.2"))
    os.truncate(plugin, plugin.stat().st_size // 2)
    assert "it may be damaged" in says()
    plugin.unlink()
    assert "No such file" in says()
