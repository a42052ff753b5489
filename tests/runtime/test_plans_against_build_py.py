"""Each planned CMake option, against what ONNX Runtime 1.21's own build.py passes for the same choice."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.recipe.tables import tables
from ortbuild.sources.pins import pin_sources
from ortbuild.sources.tree import open_source
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from tests.recipe_support import possible_plans

pytestmark = pytest.mark.runtime

PROVIDERS = {
    "tensorrt": "--use_tensorrt",
    "cuda": "--use_cuda",
    "migraphx": "--use_migraphx --migraphx_home DIR",
    "rocm": "--use_rocm --rocm_home DIR",
    "openvino": "--use_openvino CPU",
    "onednn": "--use_dnnl",
    "qnn": "--use_qnn --qnn_home DIR",
    "nnapi": "--use_nnapi",
    "jsep": "--use_jsep",
    "coreml": "--use_coreml",
    "directml": "--use_dml --dml_path DIR",
    "webnn": "--use_webnn",
    "webgpu": "--use_webgpu",
    "xnnpack": "--use_xnnpack",
    "cpu": "",
}
FEATURES = {
    "static-crt": "--enable_msvc_static_runtime",
    "no-exceptions": "--disable_exceptions",
    "simd": "--enable_wasm_simd",
    "threads": "--enable_wasm_threads",
    "firefox": "--use_lock_free_queue",
}
# Options that only ortbuild passes: to keep a build offline and small, or to name cards or an SDK's folder.
OURS_ALONE = {
    "FETCHCONTENT_FULLY_DISCONNECTED",
    "FETCHCONTENT_TRY_FIND_PACKAGE_MODE",
    "FLATBUFFERS_BUILD_FLATC",
    "onnxruntime_BUILD_UNIT_TESTS",
    "onnxruntime_USE_FULL_PROTOBUF",
    "CMAKE_CUDA_ARCHITECTURES",
    "CUDAToolkit_ROOT",
    "CUDNN_PATH",
    "OpenVINO_DIR",
    "hip_ROOT",
    "XNNPACK_ENABLE_RISCV_VECTOR",
    "onnxruntime_DNNL_HOME",
}
# What build.py passes and a Plan does without, with the reason.
THEIRS_ALONE = {
    "onnxruntime_NVCC_THREADS": "a job count",
    "onnxruntime_CROSS_COMPILING": "CMAKE_SYSTEM_NAME says so",
    "CMAKE_TOOLCHAIN_FILE": "part of the toolchain",
    "CMAKE_OSX_SYSROOT": "part of the toolchain",
    "CMAKE_MSVC_DEBUG_INFORMATION_FORMAT": "part of the toolchain",
    "CMAKE_CUDA_FLAGS_INIT": "lets nvcc take an MSVC that it does not support",
    "CMAKE_ANDROID_RTTI": "upstream's CMake passes -fno-rtti itself",
    "CMAKE_ANDROID_EXCEPTIONS": "upstream's CMake passes -fno-exceptions itself",
    "onnxruntime_ENABLE_WEBASSEMBLY_EXCEPTION_THROWING": "no CMake file reads it",
    "CMAKE_VS_GLOBALS": "for Visual Studio's generator",
    "CUDA_CUDA_LIBRARY": "no CMake file reads it",
    "ANDROID_MIN_SDK": "only the Java package reads it",
    "PLATFORM_NAME": "only Catalyst and upstream's own framework read it",
    "Protobuf_USE_STATIC_LIBS": "only a protobuf from the system reads it",
    "gtest_force_shared_crt": "for the tests",
}


def arguments_for(plan):
    features, cpu = plan.features, plan.cmake.get("CMAKE_OSX_ARCHITECTURES")
    words = {
        "linux": "",
        "macos": f"--osx_arch {cpu} --apple_deploy_target 13.3",
        "windows": {"x86": "--x86", "aarch64": "--arm64"}.get(plan.arch, ""),
        "android": "--android --android_api 24 --android_ndk_path DIR --android_sdk_path DIR --android_abi "
        + {"aarch64": "arm64-v8a", "arm": "armeabi-v7a"}.get(plan.arch, plan.arch),
        "ios": f"--ios --use_xcode --osx_arch {cpu} --apple_deploy_target 15.1 --apple_sysroot iphoneos",
        "wasm": "--build_wasm_static_lib" if "static" in features else "--build_wasm",
    }[plan.platform].split()
    words += [word for name in plan.eps for word in PROVIDERS[name].split()]
    words += [FEATURES[name] for name in features if name in FEATURES]
    if plan.platform == "android" and "qnn" in plan.eps:
        words.insert(words.index("--use_qnn") + 1, "static_lib")
    if not {"cuda", "openvino"} & {*plan.eps}:
        words.append("--disable_rtti")
    if "minimal" in features:
        words += ["--minimal_build", *["extended"] * (plan.eps != ("cpu",))]
    if plan.platform != "wasm":
        return [*words, "--build_shared_lib", *["--enable_lto"] * ("lto" in features)]
    if "full-exception-catching" not in features:
        words.append("--disable_wasm_exception_catching")
    if not {"full-exception-catching", "no-exception-catching", "no-exceptions"} & {*features}:
        words.append("--enable_wasm_api_exception_catching")
    return [*words, *["--enable_wasm_debug_info"] * ("debug-info" in features)]


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Each distinct Plan with its options and build.py's, and what build.py passes when asked for nothing."""
    runtime = pin_sources(resolve(Selection(), BuildHost.current()))[0]
    take = {path: path for path in ("tools/ci_build", "tools/python", "VERSION_NUMBER")}
    tree = open_source(runtime, Cache.default(), Reporter(), tmp_path_factory.mktemp("source") / "tree", take)
    plans = {}
    for plan in possible_plans(load_recipe()):
        if not plan.slices and "mingw" not in plan.features:
            host = {"ios": "macos", "android": "linux", "wasm": "linux"}.get(plan.platform, plan.platform)
            plans[host, tuple(arguments_for(plan)), json.dumps(plan.cmake)] = plan
    choices = [("linux", ()), *(key[:2] for key in plans)]
    script = Path(__file__).with_name("upstream_command.py")
    printed = subprocess.check_output([sys.executable, script, tree], input=json.dumps(choices), text=True)
    usual, *theirs = json.loads(printed)
    rows = [
        (
            plan,
            {name: value for need in plan.needs for name, value in need.cmake.items()} | plan.cmake,
            options,
        )
        for plan, options in zip(plans.values(), theirs, strict=True)
    ]
    return rows, usual


def test_every_platform_and_provider_is_compared(compared):
    plans = [plan for plan, _, _ in compared[0]]
    assert {name for plan in plans for name in plan.eps} == set(tables().eps)
    assert {(plan.platform, plan.arch) for plan in plans} == {
        (name, arch) for name, row in tables().platforms.items() for arch in row.arches if arch != "universal"
    }


def test_each_planned_option_has_the_value_that_build_py_gives_it(compared):
    def agrees(ours, theirs):
        return (
            ours == theirs
            or ("{root}" in ours and theirs.startswith("DIR"))
            or {ours, theirs} == {"OFF", "false"}
        )

    different = {
        (name, value, theirs.get(name)): plan.variant
        for plan, ours, theirs in compared[0]
        for name, value in ours.items()
        if (not agrees(value, theirs[name]) if name in theirs else name not in OURS_ALONE)
    }
    assert different == {}


def test_each_option_that_a_choice_changes_in_build_py_is_planned(compared):
    rows, usual = compared
    lacking = {
        (name, value): plan.variant
        for plan, ours, theirs in rows
        for name, value in theirs.items()
        if value not in (usual.get(name, "OFF"), "") and name not in {*ours, *THEIRS_ALONE}
    }
    assert lacking == {}
