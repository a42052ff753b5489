"""A model of one node for each CPU operator, at the sizes of a small transformer or image network.

A test holds these to the kernel registry: every operator has a model here, or a reason in `NOT_TIMED`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx

from tests.references.graphs import Array, Graph, f, i8, ids, op, scales, u8

Cases = Iterator[tuple[str, Graph]]
"""Each with what tells it from the operator's other models."""

NOT_TIMED = {
    "it moves no data, or makes a few numbers": """Shape Size Optional OptionalGetElement OptionalHasElement
        SequenceEmpty SequenceLength SequenceErase SequenceInsert SequenceAt ms.SampleOp""",
    "its time is that of its subgraph": """If Loop Scan ms.BeamSearch ms.GreedySearch ms.Sampling
        ms.WhisperBeamSearch""",
    "opset 21 has replaced it": """Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh
        Scatter Upsample""",
    "it takes or gives maps": "ml.CastMap ml.DictVectorizer ml.ZipMap",
    "it needs opset 5 of ai.onnx.ml": "ml.TreeEnsemble",
    "no model has been written for it": """ms.AttnLSTM ms.BifurcationDetector ms.MatMulFpQ4 ms.SparseAttention
        ms.DecoderMaskedMultiHeadAttention ms.SparseToDenseMatMul ms.WordConvEmbedding""",
}
TOKENS, IMAGE, HEADS = (1, 256, 768), (1, 64, 56, 56), (1, 12, 128, 128)
S, WIDE, Z, ZS = np.float32(0.02), np.float32(0.5), np.uint8(128), np.int8(0)
Q, QS = (S, Z), (S, ZS)
_WINDOW = "kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]"


def operator_models() -> dict[str, Graph]:
    families = (
        _elementwise,
        _reductions,
        _movement,
        _indexing,
        _images,
        _products,
        _quantized,
        _transformers,
    )
    cases = [case for family in (*families, _signals, _text, _classical) for case in family()]
    models = {f"{operators_in(graph)[0]} {kind}".strip(): graph for kind, graph in cases}
    assert len(models) == len(cases), "Two models have one name"
    return models


def operators_in(graph: Graph) -> list[str]:
    prefixes = {"": "", "com.microsoft": "ms.", "ai.onnx.ml": "ml."}
    return [prefixes[node.domain] + node.op_type for node in onnx.load_from_string(graph.model()).graph.node]


def _unit(*shape: int) -> Array:
    """Between 0.2 and 1, where most functions are defined."""
    return 20 * scales(*shape)


def _long(*values: int) -> Array:
    return np.array(values, np.int64)


def _index(limit: int, *shape: int) -> Array:
    return ids(limit, *shape, dtype=np.int64)


def _elementwise() -> Cases:
    signed = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid IsInf IsNaN LeakyRelu Neg
        Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh ThresholdedRelu ms.Gelu
        ms.QuickGelu"""
    yield from (("", op(name, f(*TOKENS))) for name in signed.split())
    for name in ("Acos", "Asin", "Atanh", "Log", "Reciprocal", "Sqrt"):
        yield "", op(name, _unit(*TOKENS))
    yield "", op("Acosh", 1 + _unit(*TOKENS))
    yield "", op("Clip", f(*TOKENS), np.float32(0), np.float32(6))
    for name in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Min",
        "Max",
        "Sum",
        "Mean",
        "Equal",
        "Greater",
        "GreaterOrEqual",
        "Less",
        "LessOrEqual",
        "PRelu",
    ]:
        yield "", op(name, *f(2, *TOKENS), fed=2)
    for name in ("Add", "Sub", "Mul", "Div", "PRelu"):
        yield "by channel", op(name, f(*IMAGE), f(64, 1, 1))
    for name in ("Add", "Mul", "Div", "Equal", "Less", "Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        yield "int64", op(name, *(1 + _index(99, 2, *TOKENS)), fed=2)
    yield "", op("Mod<fmod=1>", *_unit(2, *TOKENS), fed=2)
    yield from ((f"to {power}", op("Pow", _unit(*TOKENS), np.float32(power))) for power in (2, 3, 0.7))
    yield from (("", op(name, *(f(2, *TOKENS) > 0), fed=2)) for name in ("And", "Or", "Xor"))
    yield "", op("Not", f(*TOKENS) > 0)
    yield "", op("BitwiseNot", ids(99, *TOKENS))
    yield "", op('BitShift<direction="RIGHT">', u8(*TOKENS), np.uint8(4))
    yield "", op("Where", f(*TOKENS) > 0, *f(2, *TOKENS), fed=3)
    yield "as a mask", op("Where", np.tri(128, dtype=bool), f(*HEADS), np.float32(-1e4), fed=2)
    yield from (
        (f"to {name}", op(f"Cast<to={to}>", f(*TOKENS))) for name, to in (("float16", 10), ("int64", 7))
    )
    for array in (f(*TOKENS, dtype=np.float16), _index(99, *TOKENS), u8(*TOKENS), f(*TOKENS) > 0):
        yield f"from {array.dtype}", op("Cast<to=1>", array)
    for array, to in ((f(*TOKENS), 1), (f(*TOKENS, dtype=np.float16), 10)):
        yield f"of {array.dtype} to float8", Graph(f"a = Cast<to=17>(x) y = Cast<to={to}>(a)", {"x": array})
    yield from (("", op(name, f(*TOKENS), f(768))) for name in ("ms.FastGelu", "ms.BiasGelu"))
    yield from (("", op(name, f(*TOKENS))) for name in ("RandomNormalLike", "RandomUniformLike"))
    yield from (("", op(f"{name}<shape=[256, 768]>")) for name in ("RandomNormal", "RandomUniform"))
    yield "", op("Multinomial", f(4, 30_000))


def _reductions() -> Cases:
    for name in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]:
        yield "of rows", op(f"Reduce{name}", 0.4 + _unit(*TOKENS), _long(-1))
        yield "of channels", op(f"Reduce{name}", 0.4 + _unit(*IMAGE), _long(1))
    yield from (("", op(f"{name}<axis=-1>", f(*TOKENS))) for name in ("ArgMax", "ArgMin", "LpNormalization"))
    yield from (("", op(name, f(*HEADS))) for name in ("Softmax", "LogSoftmax", "Hardmax"))
    yield "of channels", op("Softmax<axis=1>", f(*IMAGE))
    yield from ((f"on axis {axis}", op("CumSum", f(*TOKENS), np.int64(axis))) for axis in (1, 2))
    yield "", op("TopK", f(4, 50_000), _long(50), outputs=2)
    yield "", op("LayerNormalization", f(*TOKENS), *f(2, 768))
    yield "", op("SimplifiedLayerNormalization", f(*TOKENS), f(768))
    yield "", op("ms.SkipLayerNormalization", *f(2, *TOKENS), *f(3, 768), fed=2)
    yield "", op("ms.SkipSimplifiedLayerNormalization", *f(2, *TOKENS), f(768), fed=2)
    yield "", op("BatchNormalization", f(*IMAGE), *f(3, 64), _unit(64))
    yield "", op("InstanceNormalization", f(*IMAGE), *f(2, 64))
    yield from (("", op(name, f(*IMAGE))) for name in ("MeanVarianceNormalization", "LRN<size=5>"))
    yield from (
        ("", op(name, _index(999, 20_000).astype(np.float32), outputs=3)) for name in ("Unique", "ms.Unique")
    )


def _movement() -> Cases:
    yield from (("", op(name, f(*TOKENS))) for name in ("Identity", "Flatten", "Squeeze", "Dropout"))
    yield "", op("Reshape", f(*TOKENS), _long(256, 12, 64))
    yield "", op("Unsqueeze", f(*TOKENS), _long(0))
    yield "", op("ms.ExpandDims", f(*TOKENS), np.int32(0), fed=2)
    yield "of heads", op("Transpose<perm=[0, 2, 1, 3]>", f(1, 256, 12, 64))
    yield "of keys", op("Transpose<perm=[0, 2, 3, 1]>", f(1, 256, 12, 64))
    yield "reversed", op("Transpose", f(48, 64, 64))
    yield "uint8", op("Transpose<perm=[0, 2, 3, 1]>", u8(*IMAGE))
    yield "", op("Concat<axis=-1>", *f(2, 1, 12, 256, 32), fed=2)
    yield "", op("Split<axis=-1, num_outputs=3>", f(*TOKENS), outputs=3)
    yield "", op("Slice", f(1, 12, 256, 64), _long(32), _long(64), _long(3))
    yield "with steps", op("Slice", f(*IMAGE), _long(0, 0), _long(56, 56), _long(2, 3), _long(2, 2))
    for mode in ("constant", "reflect", "edge"):
        yield mode, op(f'Pad<mode="{mode}">', f(*IMAGE), _long(0, 0, 2, 2, 0, 0, 2, 2))
    yield "", op("ms.Pad", f(*IMAGE), _long(0, 0, 2, 2, 0, 0, 2, 2))
    yield "", op("Tile", f(1, 64, 192), _long(1, 4, 4))
    yield "", op("Expand", f(1, 4, 1, 256, 64), _long(1, 4, 3, 256, 64))
    yield from (("", op(f"{name}<blocksize=2>", f(*IMAGE))) for name in ("DepthToSpace", "SpaceToDepth"))
    yield from (("", op(name, f(*HEADS))) for name in ("Trilu", "ms.Trilu"))
    yield "", op("EyeLike", f(512, 512))
    yield "", op("ConstantOfShape", _long(*TOKENS))
    yield from (
        ("", op(name, np.int64(0), np.int64(200_000), np.int64(1), fed=3)) for name in ("Range", "ms.Range")
    )
    yield "", op("ReverseSequence", f(64, 4, 768), _long(64, 50, 40, 64))
    yield "", Graph("s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=1>(s)", {"x": f(*TOKENS)})
    yield "", Graph("y = SequenceConstruct(x, x)", {"x": f(*TOKENS)})


def _indexing() -> Cases:
    yield "of rows", Graph("y = Gather(w, x)", {"x": _index(4000, 1, 256)}, {"w": f(4000, 768)})
    yield "of columns", op("Gather<axis=-1>", f(*TOKENS), _index(768, 256))
    yield "", op("GatherElements<axis=-1>", f(*TOKENS), _index(768, *TOKENS), fed=2)
    yield from (
        ("", op(name, f(256, 96, 8), _index(96, 8000, 2), fed=2)) for name in ("GatherND", "ms.GatherND")
    )
    yield "", op("ScatterElements<axis=-1>", f(*TOKENS), _index(768, 1, 256, 192), f(1, 256, 192), fed=3)
    yield "", op("ScatterND", f(256, 96, 8), _index(96, 8000, 2), f(8000, 8), fed=3)
    yield "", op("Compress<axis=0>", f(8400, 24), f(8400) > 0, fed=2)
    yield "", op("NonZero", f(256, 768) > 1)
    yield "", op("OneHot", _index(768, 256), np.int64(768), np.array([0, 1], np.float32))
    packed = ids(16, 2000, 768).astype(onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4))
    weights = {"w": packed, "s": scales(2000, 24)}
    yield "", Graph("y = ms.GatherBlockQuantized<block_size=32>(w, x, s)", {"x": _index(2000, 256)}, weights)
    yield "", op("ms.NGramRepeatBlock<ngram_size=3>", _index(999, 4, 256), f(4, 50_000), fed=2)
    yield "", op("ms.UnfoldTensor<dim=1, size=7, step=1>", f(20, 1500))


def _images() -> Cases:
    padded = "pads=[1, 1, 1, 1]"
    yield "3x3", op(f"Conv<{padded}>", f(1, 64, 28, 28), f(64, 64, 3, 3), f(64))
    yield "1x1", op("Conv", f(*IMAGE), f(64, 64, 1, 1), f(64))
    yield "depthwise", op(f"Conv<group=64, {padded}>", f(*IMAGE), f(64, 1, 3, 3), f(64))
    yield "1D", op("Conv<dilations=[3]>", f(1, 64, 1000), f(64, 64, 5), f(64))
    yield "3D", op("Conv", f(1, 8, 12, 20, 20), f(16, 8, 3, 3, 3))
    yield "", op('ms.FusedConv<activation="Relu">', f(1, 64, 1000), f(64, 64, 3), f(64))
    yield "", op("ConvTranspose<strides=[2, 2]>", f(1, 64, 28, 28), f(64, 32, 4, 4))
    yield "1D", op("ConvTranspose<strides=[8]>", f(1, 128, 200), f(128, 64, 16))
    yield "", op("ms.ConvTransposeWithDynamicPads", f(1, 64, 28, 28), f(64, 32, 4, 4), _long(1, 1, 1, 1))
    yield from (("", op(f"{name}Pool<{_WINDOW}>", f(*IMAGE))) for name in ("Max", "Average", "Lp"))
    yield "with indices", op(f"MaxPool<{_WINDOW}>", f(*IMAGE), outputs=2)
    yield "", op(f"ms.MaxpoolWithMask<{_WINDOW}>", f(*IMAGE), np.ones((1, 1, 56, 56), np.int32))
    yield from (("", op(f"Global{name}Pool", f(*IMAGE))) for name in ("Max", "Average", "Lp"))
    unpool = "MaxUnpool<kernel_shape=[2, 2], strides=[2, 2]>"
    yield "", op(unpool, f(1, 64, 28, 28), _index(64 * 56 * 56, 1, 64, 28, 28), fed=2)
    twice = np.array([1, 1, 2, 2], np.float32)
    for mode in ("nearest", "linear", "cubic"):
        yield mode, op(f'Resize<mode="{mode}">', f(1, 30, 40, 40), None, twice)
    yield "antialiased", op('Resize<mode="linear", antialias=1>', f(1, 3, 256, 256), None, 1 / twice)
    yield "uint8", op('Resize<mode="linear">', u8(1, 3, 160, 160), None, twice)
    yield from (
        ("", op(name, f(1, 16, 56, 56), f(1, 56, 56, 2) / 2, fed=2))
        for name in ("GridSample", "ms.GridSample")
    )
    yield "", op("AffineGrid", f(1, 2, 3), _long(1, 3, 224, 224))
    yield "", op("Col2Im", f(1, 32 * 9, 26 * 26), _long(28, 28), _long(3, 3))
    corners = 25 * _unit(32, 2)
    boxes, batch = np.hstack([corners, corners + 20]), np.zeros(32, np.int64)
    yield "", op("RoiAlign<output_height=7, output_width=7, sampling_ratio=2>", f(*IMAGE), boxes, batch)
    yield "", op("MaxRoiPool<pooled_shape=[7, 7]>", f(*IMAGE), np.insert(boxes, 0, 0, axis=1))
    yield (
        "",
        op("ms.CropAndResize", f(*IMAGE), boxes / 56, batch.astype(np.int32), np.array([7, 7], np.int32)),
    )
    limits = (_long(100), np.array([0.5], np.float32), np.array([0.3], np.float32))
    yield "", op("NonMaxSuppression", 600 * _unit(1, 2000, 4), _unit(1, 4, 2000), *limits, fed=2)


def _products() -> Cases:
    yield "", op("MatMul", f(1, 64, 768), f(768, 768))
    yield "of one row", op("MatMul", f(1, 1, 768), f(768, 2048))
    for name in (
        "MatMul",
        "ms.FusedMatMul<alpha=0.125>",
        "ms.TransposeMatMul",
        'Einsum<equation="bhqd,bhdk->bhqk">',
    ):
        yield "of heads", op(name, f(1, 12, 128, 64), f(1, 12, 64, 128), fed=2)
    for name in ("Gemm<transB=1>", 'ms.FusedGemm<activation="Relu", transB=1>'):
        yield "", op(name, f(32, 768), f(1000, 768), f(1000))
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        weights = f(2, 1, gates * 128, 128) / 12
        yield "", op(f"{name}<hidden_size=128>", f(64, 1, 128), *weights, f(1, gates * 256))
    yield from (
        ("", op(name, f(200, 8, 8) + 8 * np.eye(8, dtype=np.float32))) for name in ("Det", "ms.Inverse")
    )
    yield "", op('ms.CDist<metric="euclidean">', f(256, 64), f(512, 64))


def _quantized() -> Cases:
    for domain in ("", "ms."):
        yield "", op(f"{domain}QuantizeLinear", f(*TOKENS), *Q)
        yield "", op(f"{domain}DequantizeLinear", u8(*TOKENS), *Q)
    yield "by channel", op("QuantizeLinear<axis=1>", f(*IMAGE), scales(64), i8(64))
    yield "by channel", op("DequantizeLinear<axis=1>", i8(*IMAGE), scales(64), i8(64))
    yield "in blocks", op("DequantizeLinear<axis=1, block_size=32>", i8(256, 768), scales(256, 24))
    yield "", op("DynamicQuantizeLinear", f(*TOKENS), outputs=3)
    rows, weights = u8(128, 768), i8(768, 768)
    yield "", op("MatMulInteger", rows, weights, Z, ZS)
    yield "", op("QLinearMatMul", rows, *Q, weights, *QS, WIDE, Z)
    yield "", op("ms.QGemm", rows, *Q, weights, *QS, ids(99, 768), WIDE, Z)
    yield "", op("ms.MatMulIntegerToFloat", rows, weights, S, scales(768), Z)
    yield "", op("ms.DynamicQuantizeMatMul", f(128, 768), weights, S, ZS, f(768))
    yield "", op("ms.MatMulInteger16", i8(32, 256).astype(np.int16), i8(256, 256).astype(np.int16))
    for count, level in ((1, 0), (1, 4), (32, 0), (32, 4)):
        call = f"ms.MatMulNBits<K=1024, N=1024, bits=4, block_size=32, accuracy_level={level}>"
        yield (
            f"of {count} rows at level {level}",
            op(call, f(count, 1024), u8(1024, 32, 16), scales(32 * 1024)),
        )
    yield (
        "",
        op(
            "ms.MatMulBnb4<K=768, N=768, block_size=64, quant_type=1>",
            f(8, 768),
            u8(768 * 384),
            scales(768 * 12),
        ),
    )
    for domain in ("", "ms."):
        yield "", op(f"{domain}QLinearConv", u8(1, 64, 28, 28), *Q, i8(64, 64, 3, 3), *QS, WIDE, Z)
    yield "depthwise", op("QLinearConv<group=64>", u8(*IMAGE), *Q, i8(64, 1, 3, 3), *QS, WIDE, Z)
    yield "", op("ConvInteger", u8(1, 64, 28, 28), u8(64, 64, 3, 3), Z, Z)
    first, second = u8(2, *IMAGE)
    for name in ("Add", "Mul"):
        yield "", op(f"ms.QLinear{name}", first, *Q, second, *Q, WIDE, Z)
    for name in ("Sigmoid", "LeakyRelu", "Softmax<opset=13>", "GlobalAveragePool", f"AveragePool<{_WINDOW}>"):
        yield "", op(f"ms.QLinear{name}", first, *Q, np.float32(1 / 256), np.uint8(0))
    yield "", op("ms.QLinearConcat<axis=1>", *Q, first, WIDE, Z, second, *Q, fed=3)
    yield "", op("ms.QLinearWhere", f(*IMAGE) > 0, first, *Q, second, WIDE, Z, *Q)
    yield "uint8", op(f"MaxPool<{_WINDOW}>", first)
    yield "", op(f"ms.NhwcMaxPool<{_WINDOW}>", u8(1, 56, 56, 64))
    lstm: list[Any] = [
        f(64, 1, 128),
        *i8(2, 1, 128, 512),
        f(1, 1024),
        *[None] * 4,
        *[scales(1), i8(1) * 0] * 2,
    ]
    yield "", op("ms.DynamicQuantizeLSTM<hidden_size=128>", *lstm)


def _transformers() -> Cases:
    mask, words = np.ones((1, 128), np.int32), (ids(2000, 1, 256), ids(2, 1, 256))
    yield "", op("ms.Attention<num_heads=12>", f(1, 128, 384), f(384, 1152) / 20, f(1152), mask)
    yield (
        "",
        op("ms.QAttention<num_heads=12>", u8(1, 128, 384), i8(384, 1152), f(1152), S / 8, S / 8, mask, Z, ZS),
    )
    yield "", op("ms.MultiHeadAttention<num_heads=12>", *f(3, 1, 128, 768), fed=3)
    call = "ms.GroupQueryAttention<num_heads=12, kv_num_heads=4>"
    step = (f(1, 1, 768), *f(2, 1, 1, 256), *f(2, 1, 4, 511, 64), np.array([511], np.int32), np.int32(512))
    yield "for a token", op(call, *step, fed=5, outputs=3)
    prompt = (f(1, 128, 768), *f(2, 1, 128, 256), None, None, np.array([127], np.int32), np.int32(128))
    yield "for a prompt", op(call, *prompt, fed=3, outputs=3)
    yield "", op("ms.RotaryEmbedding", f(*TOKENS), _index(256, 1, 256), *f(2, 256, 32))
    tables = (2000, 256, 2)
    yield (
        "",
        op("ms.EmbedLayerNormalization", *words, *(f(n, 768) for n in tables), *f(2, 768), fed=2, outputs=2),
    )
    quantized = (*(u8(n, 768) for n in tables), *u8(2, 768), None, *[S] * 5, *[Z] * 5)
    yield "", op("ms.QEmbedLayerNormalization", *words, *quantized, fed=2, outputs=2)


def _signals() -> Cases:
    yield "", op("DFT<onesided=1>", f(100, 512, 1))
    yield "", op("STFT", f(1, 16_000, 1), np.int64(160), _unit(512), np.int64(512))
    yield from (("", op(f"{name}Window", np.int64(16_384))) for name in ("Blackman", "Hamming", "Hann"))
    yield "", op("MelWeightMatrix", *map(np.int64, (128, 2048, 16_000)), np.float32(0), np.float32(8000))
    yield "", op("ms.DynamicTimeWarping", f(100, 1500))


def _text() -> Cases:
    lines = np.array([f"The {number} quick, brown foxes" for number in range(2000)], object)
    yield "", op("StringConcat", lines, lines, fed=2)
    yield "", op("StringSplit", lines, outputs=2)
    yield "", op('StringNormalizer<case_change_action="LOWER", locale="C.UTF-8">', lines)
    yield "", op('RegexFullMatch<pattern="The [0-9]+ .*es">', lines)
    yield "", op('ms.Tokenizer<mark=0, mincharnum=1, pad_value="#", separators=["[ ,]+"]>', lines)
    yield "", op("ms.MurmurHash3", ids(99_999, 100_000))
    pool = f"ngram_counts=[0], ngram_indexes={list(range(500))}, pool_int64s={list(range(500))}"
    grams = 'mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0'
    yield "", op(f"TfIdfVectorizer<{grams}, {pool}>", _index(999, 100, 200))


def _classical() -> Cases:
    def floats(count: int) -> str:
        return str([round(float(each), 3) for each in f(count)])

    table, numbers, keys = f(2000, 32), _index(100, 20_000), list(range(100))
    for call in ("Binarizer", "Normalizer", "FeatureVectorizer<inputdimensions=[32]>"):
        yield "", op(f"ml.{call}", table)
    yield "", op(f"ml.Scaler<offset={floats(32)}, scale={floats(32)}>", table)
    yield "", op("ml.Imputer<imputed_value_floats=[0.0], replaced_value_float=1.0>", table)
    yield "", op("ml.ArrayFeatureExtractor", table, _index(32, 16))
    yield "", op(f"ml.OneHotEncoder<cats_int64s={keys}>", numbers[:2000])
    yield "", op(f"ml.LabelEncoder<keys_int64s={keys}, values_int64s={keys[::-1]}>", numbers)
    names = ", ".join(f'"class {key}"' for key in keys)
    yield "", op(f"ml.CategoryMapper<cats_int64s={keys}, cats_strings=[{names}]>", numbers)
    linear = f"coefficients={floats(320)}, intercepts={floats(10)}"
    yield "", op(f"ml.LinearRegressor<{linear}, targets=10>", table)
    yield "", op(f"ml.LinearClassifier<{linear}, classlabels_ints={keys[:10]}>", table, outputs=2)
    vectors = f'support_vectors={floats(3200)}, coefficients={floats(100)}, kernel_type="RBF", rho=[0.1]'
    vectors += ", kernel_params=[0.03, 0.0, 3.0]"
    yield "", op(f"ml.SVMRegressor<{vectors}, n_supports=100>", table[:500])
    classes = "vectors_per_class=[50, 50], classlabels_ints=[0, 1]"
    yield "", op(f"ml.SVMClassifier<{vectors}, {classes}>", table[:500], outputs=2)
    # Twenty full trees of depth 6. A node's children are 2n + 1 and 2n + 2.
    trees, nodes = np.divmod(np.arange(20 * 127), 127)
    is_leaf = nodes >= 63
    columns = {
        "treeids": trees,
        "nodeids": nodes,
        "featureids": ids(32, len(nodes)),
        "truenodeids": np.where(is_leaf, 0, 2 * nodes + 1),
        "falsenodeids": np.where(is_leaf, 0, 2 * nodes + 2),
    }
    modes = ", ".join('"LEAF"' if leaf else '"BRANCH_LEQ"' for leaf in is_leaf)
    forest = ", ".join(f"nodes_{name}={column.tolist()}" for name, column in columns.items())
    forest += f", nodes_modes=[{modes}], nodes_values={floats(len(nodes))}"

    def leaves(kind: str, count: int) -> str:
        places = f"{kind}_treeids={trees[is_leaf].tolist()}, {kind}_nodeids={nodes[is_leaf].tolist()}"
        return f"{places}, {kind}_ids={ids(count, 20 * 64).tolist()}, {kind}_weights={floats(20 * 64)}"

    yield "", op(f"ml.TreeEnsembleRegressor<{forest}, {leaves('target', 1)}, n_targets=1>", table)
    labels = "classlabels_int64s=[0, 1, 2]"
    yield "", op(f"ml.TreeEnsembleClassifier<{forest}, {leaves('class', 3)}, {labels}>", table, outputs=2)
