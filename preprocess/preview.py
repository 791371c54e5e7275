"""Turning a model's input tensor back into a picture, to see what the model sees."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from infer_cli.preprocess.recipe import Transform
from infer_cli.preprocess.values import HWC2CHW, ConvertColor, Normalize, Rescale
from infer_cli.support.arrays import Array


def preview(tensor: Array, steps: Sequence[Transform]) -> Image.Image:
    """Undo the steps that changed values or layout, and keep those that changed the geometry."""
    values = tensor.astype(np.float64)
    for step in reversed(steps):
        match step:
            case HWC2CHW():
                values = values.transpose(1, 2, 0)
            case Normalize(mean, std):
                values = values * np.array(std) + np.array(mean)
            case Rescale(rescale, shift):
                values = (values - shift) / (rescale or 1)
            case ConvertColor(to) if to != "gray":
                values = values[:, :, 2::-1] if to.startswith("bgr") else values[:, :, :3]
    pixels = np.rint(values).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
