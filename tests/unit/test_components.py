from ortbuild.size.components import classify

EXPECTED = {
    "_ZNK11onnxruntime4ConvIfE7ComputeEPNS_15OpKernelContextE": "cpu provider",
    "_ZTVN11onnxruntime4ConvIfEE": "cpu provider",
    "_ZNK11onnxruntime15ConstantFolding9ApplyImplERNS_5GraphERbiRKNS_7logging6LoggerE": "optimizer",
    "_ZN11onnxruntime15ConstantFoldingD2Ev": "optimizer",
    "_ZNK11onnxruntime7contrib9AttentionIfE7ComputeEPNS_15OpKernelContextE": "contrib operators",
    "_ZN11onnxruntime5Graph7ResolveEv": "core",
    "_ZN11onnxruntime15OpKernelContext6OutputEi": "core",
    "_ZN11onnxruntime4Pool3RunIZNKS_4Conv7ComputeEPNS_15OpKernelContextEE3$_0EEvT_": "cpu provider",
    "_ZN11onnxruntime4Pool4WaitEv": "core",
    "_ZN7OrtApis3RunEv": "core",
    "OrtGetApiBase": "core",
    "MlasGemmFloatKernelFma3": "mlas",
    "_Z13MlasGemmBatchv": "mlas",
    "_ZZN4onnx11GetOpSchemaEvE5local": "onnx",
    "_ZThn8_N6google8protobuf11MessageLiteD1Ev": "protobuf",
    "_ZN3re212_GLOBAL__N_13DFA3RunEv": "re2",
    "_ZGVZN4absl12lts_202407223NowEvE1x": "abseil",
    "_ZN5Eigen8internal3runIN4onnx1AEEEvv": "Eigen",
    "_ZNSt6vectorIN4onnx9NodeProtoESaIS1_EED2Ev": "onnx",
    "_ZNSt6vectorIiSaIiEED2Ev": "C++ runtime",
    "_Znwm": "C++ runtime",
    "__cxa_throw": "C++ runtime",
    "_ZNK11onnxruntime24XnnpackExecutionProvider13GetCapabilityEv": "xnnpack",
    "_ZN11onnxruntime7contrib2js4GeluD2Ev": "jsep",
    "?Compute@Relu@onnxruntime@@UEBA?AVStatus@common@2@PEAVOpKernelContext@2@@Z": "cpu provider",
    "?Init@RE2@re2@@AEAAXXZ": "re2",
    "std::__2::vector<int, a::b<c>> onnx::(anonymous namespace)::Sizes<re2::RE2>(int)": "onnx",
    "std::__2::vector<onnx::NodeProto, std::__2::allocator<onnx::NodeProto>>::~vector()": "onnx",
    "onnxruntime::Graph::operator<(onnx::NodeProto const&) const": "core",
    "_ZN11ArmKleidiAI13MlasGemmBatchEv": "kleidiai",
    "kai_run_matmul_clamp_f32_neon": "kleidiai",
    "_ZN15sqnbitgemm_neon3RunEv": "mlas",
    "xnn_f32_gemm_ukernel__neon": "xnnpack",
    "_ZN9Microsoft12Applications6Events6LoggerD2Ev": "telemetry",
    "_ZN9Microsoft3WRL7Details4MakeEv": None,
    "_ZN11onnxruntime14OneDsTelemetryD2Ev": "telemetry",
    "_ZN13model_package4OpenEv": "model_package",
    "Curl_http_done": "curl",
    "mbedtls_ssl_read": "mbedtls",
    "GCC_except_table12": None,
    "_ZN9stranger1fEv": None,
    "_Z": None,
}


def test_names_give_components():
    found = classify(EXPECTED)
    assert {name: found[name].component for name in EXPECTED} == EXPECTED


def test_a_registration_names_its_operator_in_every_mangling():
    tag = "kCpuExecutionProvider_Add_kOnnxDomain_ver7_12_float"
    names = [
        f"_ZN11onnxruntime21BuildKernelCreateInfoINS_{len(tag)}{tag}EEENS_16KernelCreateInfoEv",
        f"??$BuildKernelCreateInfo@V{tag}@onnxruntime@@@onnxruntime@@YA?AUKernelCreateInfo@0@XZ",
        f"onnxruntime::KernelCreateInfo onnxruntime::BuildKernelCreateInfo<onnxruntime::{tag}>()",
    ]
    assert {(owner.component, owner.registers) for owner in classify(names).values()} == {
        ("cpu provider", "Add")
    }
