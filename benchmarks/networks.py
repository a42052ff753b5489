"""Write ResNet-50 with seeded random weights: python -m benchmarks.networks FILE"""

import sys

import onnx

from tests.references.networks import resnet

if __name__ == "__main__":
    onnx.save(resnet(50), sys.argv[1])
