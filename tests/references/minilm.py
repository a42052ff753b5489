"""The sentence encoder all-MiniLM-L6-v2, and inputs for it."""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from ortbuild.verify.tensors import from_array
from ortbuild.verify.values import Value

MODELS = {"fp32": "onnx/model.onnx", "quantized": "onnx/model_quantized.onnx"}


def minilm(name: str) -> Path:
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", MODELS[name]))


def sentences(count: int, tokens: int) -> dict[str, Value]:
    """Seeded word pieces between BERT's start and end marks."""
    ids = np.random.default_rng(0).integers(1000, 30_000, (count, tokens), np.int64)
    ids[:, 0], ids[:, -1] = 101, 102
    arrays = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    return {name: from_array(array) for name, array in arrays.items()}
