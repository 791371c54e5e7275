"""OUT.onnx: timm's ResNet-50 as PyTorch exports it, with a dynamic batch."""

import sys

import timm
import torch

network = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0], "y": [0]}}
example = torch.zeros(1, 3, 224, 224)
torch.onnx.export(network, example, sys.argv[1], opset_version=17, dynamo=False, **names)
