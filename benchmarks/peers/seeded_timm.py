"""NAME FOLDER: a checkpoint with the shape and the recipe of one of timm's, and seeded weights."""

import sys

import timm
import torch

torch.manual_seed(0)
model = timm.create_model(sys.argv[1])
norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
with torch.no_grad():
    for name, tensor in model.named_parameters():
        if name.endswith("gamma") or (name.endswith("weight") and not tensor.any()):
            tensor.fill_(0.2)  # These start at or near zero, which would silence their branch.
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        model.train()(torch.randn(8, 3, 224, 224))  # This gives them lifelike statistics.
timm.models._hub.save_for_hf(model, sys.argv[2], safe_serialization=True)
