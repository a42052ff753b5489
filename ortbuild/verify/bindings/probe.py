"""Run by the binding's Python: print its providers, and run a model from one .npz file into another."""

import sys
from importlib import import_module

import numpy as np

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    onnxruntime = import_module("onnxruntime")
    if sys.argv[2:]:
        model, inputs, outputs = sys.argv[2:]
        session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        np.savez(outputs, **dict(zip(names, session.run(names, dict(np.load(inputs))), strict=True)))
    print("providers:", *onnxruntime.get_available_providers())
