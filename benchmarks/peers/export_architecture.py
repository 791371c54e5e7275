"""FOLDER NAME...: save each model with seeded weights, as a checkpoint and as a torch.onnx export.

A name is timm's, or one of those in TRANSFORMERS. The export takes any batch of 224 x 224 images.
"""

import sys
import warnings
from pathlib import Path

import timm
import torch
import transformers as hf
from safetensors.torch import save_file

TRANSFORMERS = {
    "dinov2-small": hf.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518),
    "clip-vit-base-patch32": hf.CLIPConfig(),
    "siglip-base-patch32": hf.SiglipConfig(vision_config={"patch_size": 32}),
}


def seed(network, images):
    """Fresh layer scales and batch norms let values shrink to nothing, which is slow to compute."""
    for name, tensor in network.named_parameters():
        if "gamma" in name or "grn" in name or name.endswith("bias"):
            tensor.uniform_(0.05, 0.2)
    norms = [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for layer in norms:
        layer.momentum = 1.0
    if norms:
        network.train()(images)
    return network.eval()


warnings.simplefilter("ignore")
torch.set_grad_enabled(False)
for name in sys.argv[2:]:
    torch.manual_seed(0)
    (folder := Path(sys.argv[1], name)).mkdir(parents=True, exist_ok=True)
    images = torch.randn(8, 3, 224, 224)
    if name in TRANSFORMERS:
        network = seed(hf.AutoModelForImageClassification.from_config(TRANSFORMERS[name]), images)
        network.save_pretrained(folder)
        network.register_forward_hook(lambda _module, _inputs, outputs: outputs.logits)
    else:
        network = seed(timm.create_model(name, exportable=True), images)
        timm.models._hub.save_config_for_hf(network, folder / "config.json")
        save_file(network.state_dict(), folder / "model.safetensors")
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0], "y": [0]}}
    path = folder.with_name(f"{name}.onnx")
    torch.onnx.export(network, images[:2], path, opset_version=20, dynamo=False, **names)
