"""Choosing cards, toolkits, patches and sources for a CUDA build."""

import numpy as np
import pytest

from ortbuild.compile.includes import IncludeGraph
from ortbuild.compile.optional_sources import OptionalSources, undefined_symbols
from ortbuild.compile.units import Unit, parse_command
from ortbuild.recipe.cuda import runs_on
from ortbuild.toolchains.readiness import check_readiness
from ortbuild.util.errors import MissingTool
from ortbuild.verify.tensors import first_difference, from_array
from ortbuild.verify.values import COARSE, Port, Tolerance
from tests.recipe_support import DEBIAN, plan_of, problems_of, write

SOURCES = {
    "gemm.cc": """#define REGISTER(T)          \\
  ONNX_OPERATOR_TYPED_KERNEL_EX(  \\
      Gemm,                       \\
      kOnnxDomain, 13, T)
REGISTER(float)
""",
    "pool.cc": "#define POOL(name) ONNX_OPERATOR_KERNEL_EX(name, Domain)\nPOOL(MaxPool)\n// POOL(Gemm)\n",
    "slice.cc": "namespace SliceCuda {\nStatus Impl(int size) {\n  return SliceImpl(size);\n}\n}\n",
    "slice_impl.cu": "template <typename T>\nStatus SliceImpl(T size) {}\n",
    "binary.cu": "#define DEFINE(name) void Impl_##name(float* x) {}\nDEFINE(Add)\n",
    "conv.cc": "template <typename T>\nStatus Conv<T>::ComputeInternal(Context* context) const {}\n",
    "odd.cc": "  int indented_oddly = 1;\n",
}
KERNEL = "BuildKernelCreateInfo<onnxruntime::cuda::kCudaExecutionProvider_{}_kOnnxDomain_ver13>()"


@pytest.fixture
def take(tmp_path):
    for name, text in SOURCES.items():
        write(tmp_path / "src" / name, text)
    units = [Unit(f"src/{name}", f"{name}.o", "cuda", "c++", parse_command(["c++"])) for name in SOURCES]
    suppliers = OptionalSources(units, IncludeGraph(tmp_path, "src"))
    return lambda *symbols: [unit.source.removeprefix("src/") for unit in suppliers.take(symbols)]


@pytest.mark.parametrize(
    ("symbol", "source"),
    [
        (KERNEL.format("Gemm"), "gemm.cc"),
        (KERNEL.format("MaxPool"), "pool.cc"),
        ("onnxruntime::cuda::SliceCuda::Impl(int)", "slice.cc"),
        ("onnxruntime::Status onnxruntime::cuda::SliceImpl<(onnxruntime::Mode)1>(int)", "slice_impl.cu"),
        ("void onnxruntime::cuda::Impl_Add<float>(float*)", "binary.cu"),
        ("vtable for onnxruntime::cuda::Conv<float>", "conv.cc"),
        ("onnxruntime::cuda::indented_oddly", "odd.cc"),
        ("(anonymous namespace)::indented_oddly", "odd.cc"),
    ],
)
def test_a_missing_symbol_leads_to_its_source_alone(take, symbol, source):
    assert take(symbol) == [source]


def test_a_symbol_that_no_source_shows_takes_all_that_are_left(take):
    take(KERNEL.format("Gemm"))
    assert take("made_by_a_macro()") == list(SOURCES)[1:]
    assert take("made_by_a_macro()") == []


def test_both_linkers_are_understood():
    said = "error: undefined hidden symbol: a(int)\n>>> referenced by x.o\nx.o: undefined reference to `b()'"
    assert undefined_symbols(said) == ["a(int)", "b()"]


def test_cards_are_named_in_any_usual_way_and_order():
    plan = plan_of(eps=("cuda",), cuda_arches=("SM_120+PTX", "8.6", "compute_86", "120"))
    assert plan.cuda_arches == ("86", "120+ptx")
    assert plan.cmake["CMAKE_CUDA_ARCHITECTURES"] == "86-real;120"
    assert plan.variant == "linux-x86_64-cuda-sm86-sm120ptx"
    assert "not a CUDA architecture" in problems_of(eps=("cuda",), cuda_arches=("hopper",))[0].message
    assert problems_of(cuda_arches=("90",))[0].next == "Add --ep cuda."


@pytest.mark.parametrize(
    ("arch", "served"), [("80", [80, 86, 89]), ("86", [86, 89]), ("86+ptx", [86, 89, 90, 120])]
)
def test_which_cards_a_build_serves(arch, served):
    assert [card for card in (75, 80, 86, 89, 90, 120) if runs_on([arch], card)] == served


def with_toolkit(folder, cache, version, arch="80", parts=("cublas_v2", "cufft", "curand", "cusparse")):
    write(folder / "cuda/include/cuda.h", f"#define CUDA_VERSION {version}\n")
    write(folder / "cudnn/include/cudnn_version.h", "#define CUDNN_MAJOR 9\n#define CUDNN_MINOR 1\n")
    for part in parts:
        write(folder / f"cuda/include/{part}.h", "")
    plan = plan_of(eps=("cuda",), cuda_arches=(arch,))
    named = (f"cuda-toolkit={folder / 'cuda'}", f"cudnn={folder / 'cudnn'}")
    return plan, check_readiness(plan, DEBIAN, cache, None, named)


@pytest.mark.parametrize(
    ("version", "patches"),
    [
        (12040, []),
        (12080, ["cuda-whole-program.patch"]),
        (13000, ["cuda-whole-program.patch", "cuda-13.patch"]),
    ],
)
def test_patches_follow_the_toolkit(tmp_path, cache, version, patches):
    plan, readiness = with_toolkit(tmp_path, cache, version)
    (tools,) = readiness.require()
    assert [patch.name for patch in tools.filter_patches(plan).patches if patch.name.startswith("cuda-")] == [
        "cuda-loads-without-a-driver.patch",
        "cuda-attention-starts-at-zero.patch",
        *patches,
    ]


@pytest.mark.parametrize(
    ("given", "words"), [({"arch": "70"}, "architecture 70"), ({"parts": ("cufft",)}, "lacks cublas_v2.h")]
)
def test_a_toolkit_that_will_not_do_is_refused_at_once(tmp_path, cache, given, words):
    with pytest.raises(MissingTool, match=words):
        with_toolkit(tmp_path, cache, 13000, **given)[1].require()


def test_a_gpu_may_be_off_by_a_share_of_the_largest_value():
    def difference(values, tolerance):
        ours, theirs = ([from_array(np.array(each, np.float32))] for each in (values, [100, 0]))
        return first_difference([Port("y", "tensor", 1, (2,))], ours, theirs, tolerance)

    assert difference([100, 0.4], COARSE) is None
    assert difference([100, 0.6], COARSE) and difference([100, 0.4], Tolerance())
