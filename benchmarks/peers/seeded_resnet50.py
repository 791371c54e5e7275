"""FOLDER: a checkpoint of resnet50.a1_in1k's shape and recipe, with seeded weights."""

import sys

import timm
import torch

torch.manual_seed(0)
model = timm.create_model("resnet50.a1_in1k", zero_init_last=False)
for layer in model.modules():
    if isinstance(layer, torch.nn.BatchNorm2d):
        layer.momentum = 1.0
with torch.no_grad():
    model.train()(torch.randn(8, 3, 224, 224))  # This gives the batch norms lifelike statistics.
timm.models._hub.save_for_hf(model, sys.argv[1], safe_serialization=True)
