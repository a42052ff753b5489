from ortbuild.binary.components import classify

EXPECTED = {
    "_ZNK11onnxruntime4ConvIfE7ComputeEPNS_15OpKernelContextE": "providers",
    "_ZTVN11onnxruntime4ConvIfEE": "providers",
    "_ZNK11onnxruntime15ConstantFolding9ApplyImplERNS_5GraphERbiRKNS_7logging6LoggerE": "optimizer",
    "_ZN11onnxruntime15ConstantFoldingD2Ev": "optimizer",
    "_ZNK11onnxruntime7contrib9AttentionIfE7ComputeEPNS_15OpKernelContextE": "contrib operators",
    "_ZN11onnxruntime5Graph7ResolveEv": "core",
    "_ZN11onnxruntime15OpKernelContext6OutputEi": "core",
    "_ZN11onnxruntime4Pool3RunIZNKS_4Conv7ComputeEPNS_15OpKernelContextEE3$_0EEvT_": "providers",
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
    "GCC_except_table12": None,
    "_ZN9stranger1fEv": None,
    "_Z": None,
}


def test_names_give_components():
    found = classify(EXPECTED)
    assert {name: found.get(name) for name in EXPECTED} == EXPECTED
