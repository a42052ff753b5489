"""Build, check, shrink and ship ONNX Runtime."""

__version__ = "0.1.0"
