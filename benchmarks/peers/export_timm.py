"""NAME OUT.onnx IMAGES: a timm model as PyTorch exports it, with seeded weights.

The file carries the recipe that the peers' scripts apply. IMAGES give the batch norms lifelike
statistics, without which the values would shrink to nothing, and be slow to compute with.
"""

import sys
from pathlib import Path

import onnx
import timm
import torch
from PIL import Image

RECIPE = """
step = [
    {op = "decode", cmyk = "round"},
    {op = "resize", size = 235, filter = "pillow-bicubic", rounding = "torchvision"},
    {op = "center_crop", size = 224, rounding = "torchvision"},
    {op = "normalize", mean = [123.675, 116.28, 103.53], std = [58.395, 57.12, 57.375]},
]
"""

name, output, folder = sys.argv[1:]
torch.manual_seed(0)
network = timm.create_model(name)
norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
transform = timm.data.create_transform(224, crop_pct=0.95)
pictures = [transform(Image.open(p).convert("RGB")) for p in sorted(Path(folder).iterdir())[:16]]
with torch.no_grad():
    for layer in norms:
        layer.momentum = 1.0
        layer.weight.clamp_(min=0.2)  # Some start at zero, which would silence their branch.
    if norms:
        network.train()(torch.stack(pictures))
names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0], "y": [0]}}
example = torch.stack(pictures[:2])
torch.onnx.export(network.eval(), example, output, opset_version=17, dynamo=False, **names)
model = onnx.load(output)
onnx.helper.set_model_props(model, {"infer_cli.recipe": RECIPE})
onnx.save(model, output)
