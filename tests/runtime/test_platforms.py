"""Real builds for other architectures, systems and providers: `pytest -m long`."""

import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from ortbuild.archive.read import read_record
from tests.conftest import run_ortbuild
from tests.references import networks
from tests.references.microsoft import microsoft_library, wheels
from tests.references.migraphx import migraphx_sdk
from tests.references.minilm import minilm
from tests.runtime.assembled import macos_sdk, outside_toolchain
from tests.sdks import needs_llvm, pinned, script, write
from tests.stand_in import write_model

pytestmark = [pytest.mark.runtime, pytest.mark.long, needs_llvm]


def checks_of(document):
    return {check["name"]: check for check in document["checks"]}


def verified(result, model, *arguments):
    """With no compiler or sources of ours at hand, against Microsoft's answers."""
    compared = ("--model", model, "--reference", microsoft_library(), "--timeout", 600)
    outcome = run_ortbuild("verify", result["archive"], *compared, *arguments, "--json")
    assert outcome.status == 0, outcome.stderr
    return checks_of(outcome.json)


@pytest.mark.parametrize(
    ("selection", "emulator"),
    [(("--arch", "aarch64"), "qemu-aarch64"), (("--platform", "windows", "--feature", "mingw"), "wine")],
    ids=["aarch64", "mingw"],
)
def test_a_foreign_build_gives_minilms_answers_under_its_emulator(real_build, selection, emulator):
    if not shutil.which(emulator):
        pytest.skip(f"no {emulator}")
    checks = verified(real_build(*selection), minilm("fp32"), "--atol", 1e-4, "--require", "all")
    assert "under" in checks["load"]["detail"]


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="no qemu-user")
def test_four_bit_float16_weights_need_no_float16_arithmetic(real_build, tmp_path):
    """Upstream's kernel dies with SIGILL on the Cortex-A72."""
    packed = numpy_helper.from_array(
        np.random.default_rng(0).integers(0, 256, (16, 2, 16), np.uint8), "packed"
    )
    scales = numpy_helper.from_array(np.full(32, 0.125, np.float16), "scales")
    product = "com.microsoft.MatMulNBits<K=64, N=16, bits=4, block_size=32>(x, packed, scales)"
    graph = f"(float16[4, 64] x) => (float16[4, 16] y) {{ y = {product} }}"
    model = onnx.load(file := write_model(tmp_path, graph, opsets='"" : 21, "com.microsoft" : 1'))
    model.graph.initializer.extend([packed, scales])
    onnx.save(model, file)
    checks = verified(real_build("--arch", "aarch64"), file, "--atol", 0.02, "--require", "model,processor")
    assert "cortex-a72" in checks["processor"]["detail"]


@pytest.mark.parametrize("ep", ["xnnpack", "onednn"])
def test_mobilenet_runs_on_the_provider(real_build, tmp_path, ep):
    option = {"xnnpack": "intra_op_num_threads=1", "onednn": "use_arena=0"}[ep]
    onnx.save(networks.mobilenet(), model := tmp_path / "net.onnx")
    result = real_build("--ep", "xnnpack,onednn")
    assert {check["status"] for check in result["checks"]} == {"passed"}
    vendor = ("--library-path", pinned("onednn") / "lib", "--ep-option", option)
    checks = verified(result, model, "--ep", ep, *vendor, "--atol", 1e-4, "--require", "all")
    assert "nodes ran on" in checks[f"model:{model.name}"]["detail"]


def test_without_its_vendors_library_onednn_is_unverified_and_the_cpu_takes_over(real_build):
    options = ("--ep", "onednn", "--conformance", "--require", "fallback,model")
    checks = verified(real_build("--ep", "xnnpack,onednn"), minilm("fp32"), *options)
    assert checks["conformance"]["detail"].endswith("on the CPU, and not on onednn")
    assert (checks["ep:onednn"]["status"], "libdnnl" in checks["ep:onednn"]["detail"]) == ("unverified", True)
    assert "without libonnxruntime_providers_dnnl.so" in checks["fallback"]["detail"]


def test_macos_links_and_passes_the_audit(real_build):
    checks = checks_of(real_build("--platform", "macos", "--sdk", macos_sdk()))
    assert {checks[name]["status"] for name in ("architecture", "exports", "minimum-os", "signature")} == {
        "passed"
    }
    assert "finds the package and links" in checks["cmake-consumer"]["detail"]


def test_firefoxs_flags_with_a_compiler_and_sysroot_from_outside(real_build, tmp_path):
    fetches, tools = outside_toolchain(), pinned() / "bin"
    for name in ("clang", "clang++"):
        script(fetches / "clang/bin" / name, f'exec "{tools / name}" --no-default-config "$@"')
    entry = 'compiler = "$MOZ_FETCHES_DIR/clang/bin/clang"\nsdks.sysroot = "$MOZ_FETCHES_DIR/sysroot"'
    recipe = write(
        tmp_path / "r.toml",
        f'extends = "1.21"\nfeatures = ["firefox"]\n[[toolchains]]\n{entry}\nglibc = "2.17"',
    )
    path = f"{os.environ['PATH']}{os.pathsep}{tools}"
    result = real_build("--recipe", recipe, env={"MOZ_FETCHES_DIR": str(fetches), "PATH": path})
    record = read_record(Path(result["archive"]))
    assert (record.toolchain["name"], record.requires) == ("system", {"glibc": "2.17", "cpu": "x86-64"})
    assert (record.library, record.cmake["onnxruntime_DISABLE_EXCEPTIONS"]) == ("lib/libonnxruntime.so", "ON")
    assert "immediate binding" in verified(result, minilm("fp32"), "--require", "all")["hardening"]["detail"]


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="no dpkg-deb")
def test_migraphx_builds_against_debians_packages(real_build):
    result = real_build("--ep", "migraphx", "--sdk", migraphx_sdk(), "--no-fallback")
    statuses = {check["name"]: check["status"] for check in result["checks"]}
    assert {name for name in statuses if statuses[name] != "passed"} == {"ep:migraphx"}
    assert "libmigraphx_c.so" in next(
        c["detail"] for c in result["checks"] if c["name"] == "needed-libraries"
    )


def test_minilm_runs_on_openvino_from_intels_wheel(real_build):
    sdk = wheels("openvino-2025.0.0", ["openvino==2025.0.0"], "3.11")
    result = real_build("--ep", "openvino", "--sdk", sdk)
    assert {check["status"] for check in result["checks"]} == {"passed"}
    vendor = ("--library-path", sdk / "openvino/libs", "--ep-option", "precision=ACCURACY")
    model = minilm("fp32")
    checks = verified(result, model, "--ep", "openvino", *vendor, "--atol", 1e-4, "--require", "all")
    assert "nodes ran on" in checks[f"model:{model.name}"]["detail"]
