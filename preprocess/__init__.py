"""From a file's bytes to a model's tensor: decoding, transforms and recipes."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infer_cli.preprocess.decode import Decode
    from infer_cli.preprocess.execute import Execute
    from infer_cli.preprocess.geometry import CenterCrop, Crop, Pad, PadTo, Resize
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
    "PadTo",
    "Rescale",
    "Resize",
    "TypeCast",
]

# Each name is imported on first use, so that telling an image from other files needs no NumPy.
if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "execute" if name == "Execute" else "recipe"  # recipe imports every transform.
        return getattr(import_module(f"{__name__}.{module}"), name)

    def __dir__():
        return sorted({*globals(), *__all__})
