"""What has been done to real ONNX Runtime, and at which commit. The support table is made from this."""
