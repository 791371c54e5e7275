"""From a file's bytes to a model's tensor: decoding, transforms and recipes."""

from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.execute import Execute
from infer_cli.preprocess.geometry import CenterCrop, Crop, Pad, Resize
from infer_cli.preprocess.values import HWC2CHW, ConvertColor, Normalize, Rescale, TypeCast

__all__ = [
    "HWC2CHW",
    "CenterCrop",
    "ConvertColor",
    "Crop",
    "Decode",
    "Execute",
    "Normalize",
    "Pad",
    "Rescale",
    "Resize",
    "TypeCast",
]
