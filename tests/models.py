"""Small models with seeded weights, of the kinds that people ship."""

import numpy as np
import onnx
from onnx import TensorProto, parser

from tests.references.networks import Builder

MS = "com.microsoft"


def decoder(layers=2, width=64, heads=4, words=96):
    """A language model with 4-bit weights, grouped queries and a cache of keys and values."""
    b, head = Builder(), width // heads
    shared = heads // 2

    def linear(x, inner, outer, scope):
        packed = b.constant(b.random.integers(0, 256, (outer, inner // 32, 16), np.uint8))
        scales = b.normal(outer * inner // 32, 0.002, 0.03)
        sizes = {"K": inner, "N": outer, "bits": 4, "block_size": 32}
        return b.node("MatMulNBits", x, packed, scales, scope=scope, domain=MS, **sizes)

    def normalized(x, scope):
        return b.node("SimplifiedLayerNormalization", x, b.normal(width, 0.1, 1), scope=scope, epsilon=1e-5)

    angles = np.outer(np.arange(64), 1e4 ** -np.linspace(0, 1, head // 2)).astype(np.float32)
    turns = ("position_ids", b.constant(np.cos(angles)), b.constant(np.sin(angles)))
    x = b.node("Gather", b.normal((words, width)), "input_ids", scope="/embed")
    cache, pasts, presents = ("batch", shared, "past", head), [], []
    for layer in range(layers):
        at = f"/layers.{layer}"
        y = normalized(x, at)
        query, key, value = (linear(y, width, count * head, at) for count in (heads, shared, shared))
        query, key = (b.node("RotaryEmbedding", each, *turns, scope=at, domain=MS) for each in (query, key))
        past, present = (
            [f"{when}.{layer}.{part}" for part in ("key", "value")] for when in ("past", "present")
        )
        pasts += [(name, TensorProto.FLOAT, cache) for name in past]
        presents += [(name, TensorProto.FLOAT, ("batch", shared, "total", head)) for name in present]
        settings = {"num_heads": heads, "kv_num_heads": shared, "outputs": [f"{at}/attended", *present]}
        y = b.node(
            "GroupQueryAttention",
            query,
            key,
            value,
            *past,
            "seqlens_k",
            "total",
            scope=at,
            domain=MS,
            **settings,
        )
        x = b.node("Add", x, linear(y, width, width, at), scope=at)
        y = linear(normalized(x, at), width, 2 * width, at)
        y = b.node("Mul", y, b.node("Sigmoid", y, scope=at), scope=at)
        x = b.node("Add", x, linear(y, 2 * width, width, at), scope=at)
    b.node(
        "Identity", linear(normalized(x, "/head"), width, words, "/head"), scope="/head", outputs=["logits"]
    )
    tokens = [(name, TensorProto.INT64, ("batch", "sequence")) for name in ("input_ids", "position_ids")]
    lengths = [("seqlens_k", TensorProto.INT32, ("batch",)), ("total", TensorProto.INT32, (1,))]
    logits = ("logits", TensorProto.FLOAT, ("batch", "sequence", words))
    return b.model([*tokens, *lengths, *pasts], [logits, *presents], [MS])


def decoder_inputs(layers=2):
    """One token, after five."""
    random = np.random.default_rng(1)
    names = (f"past.{layer}.{part}" for layer in range(layers) for part in ("key", "value"))
    return {name: random.standard_normal((1, 2, 5, 16), np.float32) for name in names} | {
        "input_ids": np.array([[7]]),
        "position_ids": np.array([[5]]),
        "seqlens_k": np.array([5], np.int32),
        "total": np.array([6], np.int32),
    }


def branching():
    """Operators that only a subgraph, a function, or a subgraph in a function has."""
    return parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        branching (float[N, 4] x, bool flag) => (float[N, 4] z) {
          y = If (flag) <
            then_branch = yes () => (float[N, 4] a) { a = Tanh (x) },
            else_branch = no () => (float[N, 4] b) { b = local.Twice (x, flag) }
          >
          z = local.Twice (y, flag)
        }
        <domain: "local", opset_import: ["" : 17]>
        Twice (x, flag) => (y) {
          s = Add (x, x)
          y = If (flag) <
            then_branch = inner_yes () => (float[N, 4] c) { c = HardSwish (s) },
            else_branch = inner_no () => (float[N, 4] d) { d = Neg (s) }
          >
        }
    """)


def from_text(signature, body, opset=17):
    return parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : {opset}, "{MS}" : 1]> g {signature} {{ {body} }}'
    )


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, **options)
    return path
