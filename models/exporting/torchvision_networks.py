"""Creating a network with torchvision, sized for the weights that it is to hold."""

import math
import re
from typing import Any

import torch
from torchvision import models

from infer_cli.models.exporting.networks import Network, Weights, load_strictly, outer_layers
from infer_cli.models.state_dicts import note_choice, renamed

# Their pretrained weights, which fine-tuning starts from, rescale the input inside the network.
_INCEPTION = {"aux_logits": False, "transform_input": True, "init_weights": False}
_ARGUMENTS: dict[str, dict[str, Any]] = {"googlenet": _INCEPTION, "inception_v3": _INCEPTION}
# The DenseNets that torchvision offers for download have norm.1 where the network has norm1.
_OLD_DENSE_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")


def architectures() -> list[str]:
    return list(models.list_models(module=models))


def load(name: str, architecture: str, weights: Weights) -> Network:
    """Create one of torchvision's classifiers, or raise `Misfit`."""
    arguments = dict(_ARGUMENTS.get(architecture, {}))
    template = _template(architecture, arguments)
    ends = outer_layers(template)
    weights = {_OLD_DENSE_LAYER.sub(r"\1\2", key): tensor for key, tensor in weights.items()}
    weights, chosen = renamed(weights, ends)
    usual = models.get_model_weights(architecture).DEFAULT.transforms()
    (side,), (resized,) = usual.crop_size, usual.resize_size
    preprocessing = {
        "input_size": [3, side, side],
        "crop_pct": side / (resized + 0.5),  # The recipe divides by this, and rounds down.
        "interpolation": usual.interpolation.value,
        "mean": usual.mean,
        "std": usual.std,
    }
    positions = weights.get("encoder.pos_embedding")
    if isinstance(template, models.VisionTransformer) and positions is not None:
        arguments["image_size"] = side = math.isqrt(positions.shape[1] - 1) * template.patch_size
    classes = len(weights[f"{ends.heads[0]}.weight"])
    module = models.get_model(architecture, num_classes=classes, **arguments)
    stem, kernel = module.get_submodule(ends.stem), weights[f"{ends.stem}.weight"]
    if kernel.ndim == 4 and kernel.shape[1] != stem.in_channels:
        stem.in_channels = kernel.shape[1]
        shape = (stem.out_channels, stem.in_channels, *stem.kernel_size)
        stem.weight = torch.nn.Parameter(torch.empty(shape))
    if stem.in_channels != 3 and arguments.get("transform_input"):
        module.transform_input = False
    load_strictly(module, weights, ends)
    note_choice(name, chosen)
    return Network(module, (stem.in_channels, side, side), preprocessing)


def _template(architecture: str, arguments: dict[str, Any]) -> Any:
    """Create the network only to see its names, if possible without memory for its weights."""
    if architecture.startswith("regnet"):  # It works out its widths with tensors.
        return models.get_model(architecture, **arguments)
    with torch.device("meta"):
        return models.get_model(architecture, **arguments)
