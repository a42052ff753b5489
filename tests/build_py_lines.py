"""Calls of upstream's build.py, each as it stands in the named file of a public project on GitHub."""

from dataclasses import dataclass, field
from string import Template

from ortbuild.recipe.bindings import RUNNING_PYTHON


@dataclass(frozen=True, eq=False)
class RealLine:
    project: str
    file: str
    host: str
    variant: str
    text: str
    variables: dict = field(default_factory=dict)
    """As that file sets them."""
    not_honoured: dict = field(default_factory=dict)
    """Flags, each with the option of build.py's that is lost with it."""

    @property
    def expanded(self):
        return Template(self.text).substitute(self.variables)


LINES = [
    RealLine(
        "xinhecuican/QSmartAssistant",
        "scripts/install_silero.sh",
        "linux",
        "linux-x86_64-cpu",
        "./build.sh --config RelWithDebInfo --build_shared_lib --parallel --compile_no_warning_as_error"
        " --skip_submodule_sync",
    ),
    RealLine(
        "tiborvass/libonnxruntime-neuralnote",
        "build-linux.sh",
        "linux",
        "linux-x86_64-cpu-minimal-no-exceptions-reduced",
        r"""./onnxruntime/build.sh \
--config=MinSizeRel \
--build_shared_lib \
--parallel \
--minimal_build \
--disable_ml_ops --disable_exceptions --disable_rtti \
--include_ops_by_config "$onnx_config" \
--enable_reduced_operator_type_support \
--skip_tests""",
        {"onnx_config": "model.required_operators_and_types.config"},
    ),
    RealLine(
        "SheepHuan/UnifiedModelBenchmark",
        "docs/onnxruntime.md",
        "linux",
        "android-aarch64-nnapi",
        "./build.sh --android --android_sdk_path /root/android_sdk --android_ndk_path"
        " /root/android_sdk/ndk/25.0.8775105 --use_nnapi --build_shared_lib --android_abi arm64-v8a"
        " --android_api 29 --cmake_generator Ninja ",
    ),
    RealLine(
        "kcoul/ort-builder",
        "build-ios.sh",
        "macos",
        "ios-aarch64-cpu-minimal",
        r"""python3 onnxruntime/tools/ci_build/build.py \
--build_dir "onnxruntime/build/iOS-${ARCH}" \
--config=${CMAKE_BUILD_TYPE} \
--ios \
--use_xcode \
--build_apple_framework \
--apple_sysroot iphoneos \
--osx_arch ${ARCH} \
--parallel \
--minimal_build \
--apple_deploy_target="14.0" \
--disable_ml_ops --disable_rtti \
--cmake_extra_defines CMAKE_OSX_ARCHITECTURES="${ARCH}" \
--skip_tests""",
        {"ARCH": "arm64", "CMAKE_BUILD_TYPE": "MinSizeRel"},
    ),
    RealLine(
        "olilarkin/ort-builder",
        "build-wasm.sh",
        "linux",
        "wasm-wasm32-cpu-minimal-no-exceptions-reduced-static",
        r"""python onnxruntime/tools/ci_build/build.py \
--build_dir onnxruntime/build/wasm \
--config=MinSizeRel \
--build_wasm_static_lib \
--parallel \
--minimal_build \
--disable_ml_ops --disable_exceptions --disable_rtti \
--include_ops_by_config model.required_operators_and_types.config \
--enable_reduced_operator_type_support \
--skip_tests""",
    ),
    RealLine(
        "microsoft/onnxruntime",
        "build_release.cmd",
        "windows",
        f"windows-x86_64-cuda-sm89ptx-python-{RUNNING_PYTHON}",
        r""".\build.bat --config Release --build_dir .\build --build_shared_lib --parallel --build_wheel ^
            --cmake_generator "Visual Studio 17 2022" ^
            --use_cuda --cuda_version 12.2 --cuda_home "C:\Program Files\NVIDIA GPU Computing Toolkit\CUDA\v12.2" ^
            --cudnn_home d:\nvidia\cudnn-windows-x86_64-8.9.4.25_cuda12-archive ^
            --cmake_extra_defines CMAKE_CUDA_ARCHITECTURES=89 ^
            --cmake_extra_defines onnxruntime_BUILD_UNIT_TESTS=OFF  ^
            --skip_tests""",  # noqa: E501
    ),
]
