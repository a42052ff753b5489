"""Each planned CMake option, against what ONNX Runtime 1.21's own build.py passes for the same choice."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ortbuild.cli.init import command as init
from ortbuild.recipe.build_host import BuildHost
from ortbuild.recipe.build_py_flags import flags
from ortbuild.recipe.load import load_recipe
from ortbuild.recipe.plan import Selection
from ortbuild.recipe.resolve import resolve
from ortbuild.recipe.tables import tables
from ortbuild.sources.pins import pin_sources
from ortbuild.sources.tree import open_source
from ortbuild.util.cache import Cache
from ortbuild.util.reporter import Reporter
from tests.build_py_lines import LINES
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
    "python": "--enable_pybind",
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
    "HIP_PLATFORM",
    "CMAKE_PREFIX_PATH",
    *("ORTBUILD_CPYTHON", "ORTBUILD_CPYTHON_VERSION", "ORTBUILD_NUMPY", "ORTBUILD_NUMPY_VERSION"),
    *("ORTBUILD_JDK", "ORTBUILD_JAVAC"),
    "CMAKE_LIBRARY_PATH",
    "TENSORRT_INCLUDE_DIR",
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
    oldest_macos = {"x86_64": "10.15", "arm64": "11.0"}.get(cpu) if "firefox" in features else "13.3"
    words = {
        "linux": "",
        "macos": f"--osx_arch {cpu} --apple_deploy_target {oldest_macos}",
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
    if not {"cuda", "openvino", "rocm"} & {*plan.eps} and "python" not in features:
        words.append("--disable_rtti")
    if "minimal" in features:
        words += ["--minimal_build", *["extended"] * (plan.eps != ("cpu",))]
    if plan.platform != "wasm":
        return [*words, "--build_shared_lib", *["--enable_lto"] * ("lto" in features)]
    if "full-exception-catching" not in features:
        words.append("--disable_wasm_exception_catching")
    others = {"full-exception-catching", "no-exception-catching", "no-exceptions"}
    if not others & {*features} and "-fwasm-exceptions" not in plan.flags.compile:
        words.append("--enable_wasm_api_exception_catching")
    return [*words, *["--enable_wasm_debug_info"] * ("debug-info" in features)]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    runtime = pin_sources(resolve(Selection(), BuildHost.current()))[0]
    paths = ("tools/ci_build", "tools/python", "VERSION_NUMBER", "cmake/CMakeLists.txt")
    folder = tmp_path_factory.mktemp("source") / "tree"
    return open_source(runtime, Cache.default(), Reporter(), folder, {path: path for path in paths})


def upstream(tree, *arguments, choices=()):
    command = [sys.executable, Path(__file__).with_name("upstream_command.py"), tree, *arguments]
    return json.loads(subprocess.check_output(command, input=json.dumps(choices), text=True))


@pytest.fixture(scope="module")
def compared(tree):
    """Each distinct Plan with its options and build.py's, and what build.py passes when asked for nothing."""
    plans = {}
    for plan in possible_plans(load_recipe()):
        if not plan.slices and "mingw" not in plan.features:
            host = {"ios": "macos", "android": "linux", "wasm": "linux"}.get(plan.platform, plan.platform)
            plans[host, tuple(arguments_for(plan)), json.dumps(plan.cmake)] = plan
    choices = [(host, [*words, "--config", "MinSizeRel"]) for host, words, *_ in [("linux", ()), *plans]]
    usual, *theirs = upstream(tree, choices=choices)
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
        # With python-shares-objects.patch, only the binding has RTTI.
        and not (
            name == "onnxruntime_DISABLE_RTTI" and name in plan.optional_cmake and "python" in plan.features
        )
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


def test_each_flag_of_build_py_is_known_with_its_number_of_values(tree):
    ours = {name: flags().nargs.get(name, "0") for name in flags().rows if name.startswith("--")}
    theirs = upstream(tree, "--flags")
    assert theirs.pop("--help")
    # The name of --apple_sysroot in older scripts, and a value that later releases allow.
    theirs |= {"--ios_sysroot": "1", "--use_webgpu": "?"}
    assert {name: nargs for name, nargs in ours.items() if name not in flags().later} == theirs


# Where the Plan for a real line may differ from build.py, beyond the two lists above, with the reason.
OUR_WAY = {
    "Python_EXECUTABLE": "part of the toolchain",
    "onnxruntime_GENERATE_TEST_REPORTS": "for the tests",
    "onnxruntime_REDUCED_OPS_BUILD": "a Plan names the config, and the build applies it",
    "onnxruntime_ENABLE_CPU_FP16_OPS": "only the training sources read it",
    "onnxruntime_BUILD_APPLE_FRAMEWORK": "ortbuild makes the framework itself",
    "onnxruntime_CUDA_VERSION": "the toolkit's folder says so",
}
# And where it may differ only under a condition.
WITHOUT_EFFECT = {
    "onnxruntime_BUILD_SHARED_LIB": lambda plan: "static" in plan.features and plan.platform != "wasm",
    "onnxruntime_USE_TENSORRT_BUILTIN_PARSER": lambda plan: "tensorrt" not in plan.eps,
    "onnxruntime_USE_CUDA_NHWC_OPS": lambda plan: "cuda" not in plan.eps,
    "onnxruntime_ENABLE_WEBASSEMBLY_EXCEPTION_CATCHING": lambda plan: plan.platform != "wasm",
    "onnxruntime_ENABLE_WEBASSEMBLY_API_EXCEPTION_CATCHING": lambda plan: (
        "-fwasm-exceptions" in plan.flags.compile
    ),
}


@pytest.fixture(scope="module")
def real_options(tree):
    def arguments(line):
        text = re.sub(r"[\\^]\n", " ", line.expanded)
        words = shlex.split(text.replace("\\", "/"))
        return words[next(index for index, word in enumerate(words) if word.startswith("--")) :]

    choices = [(line.host, arguments(line)) for line in LINES]
    return dict(zip(LINES, upstream(tree, choices=choices), strict=True))


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.project)
def test_a_real_line_becomes_a_recipe_with_the_options_of_build_py(
    line, tree, real_options, tmp_path, monkeypatch
):
    monkeypatch.setattr(BuildHost, "current", lambda: BuildHost(line.host, "x86_64"))
    arguments = [str(tmp_path), "--recipe", "1.21", "--from-build-py", line.expanded, "--json"]
    report = json.loads(CliRunner().invoke(init, arguments, catch_exceptions=False).stdout)
    plan = resolve(Selection(report["recipe"], variant=report["variant"]), BuildHost.current())
    assert plan.variant == line.variant
    assert [each["flag"] for each in report["flags"] if each["status"] == "not-honoured"] == [
        *line.not_honoured
    ]

    ours = {
        name: value.replace("{root}", plan.toolchain.sdks.get(need.name, "")).replace("{exe}", "")
        for need in plan.needs
        for name, value in need.cmake.items()
    } | plan.cmake
    theirs = real_options[line]
    text = (tree / "cmake/CMakeLists.txt").read_text(encoding="utf-8")
    # An option that is on by default may be so only together with another.
    on_by_default = dict(re.findall(r'option\((\w+)\s+"[^"]*"\s+ON\b(?: "(\w+))?', text))

    def value(options, name):
        condition = on_by_default.get(name)
        unset = "OFF" if condition is None else value(options, condition) if condition else "ON"
        # /MP is a job count.
        return re.sub(r"^(false|/MP)$", "OFF", options.get(name, unset))

    listed = {*THEIRS_ALONE, *OUR_WAY} - ours.keys() | OURS_ALONE - theirs.keys()
    listed |= {name for name, holds in WITHOUT_EFFECT.items() if holds(plan)}
    different = {name for name in {*ours, *theirs} - listed if value(ours, name) != value(theirs, name)}
    assert different == set(line.not_honoured.values())
    assert bool(plan.ops_configs) == (theirs["onnxruntime_REDUCED_OPS_BUILD"] == "ON")
