"""Pillow's resampling filters, which torchvision, timm and transformers use."""

import math

import numpy as np
from PIL import Image

from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.picture import Picture, Region
from infer_cli.support.arrays import Array

FILTERS = {
    "pillow-nearest": Image.Resampling.NEAREST,
    "pillow-bilinear": Image.Resampling.BILINEAR,
    "pillow-bicubic": Image.Resampling.BICUBIC,
    "pillow-lanczos": Image.Resampling.LANCZOS,
    "pillow-box": Image.Resampling.BOX,
    "pillow-hamming": Image.Resampling.HAMMING,
}
ANTIALIASED = frozenset(FILTERS) - {"pillow-nearest"}

# These two step from one source pixel to the next, so a tie rounded the other way would change
# a pixel by far more than one level. They resize the whole picture even when shortcuts are on.
_STEPPED = (Image.Resampling.NEAREST, Image.Resampling.BOX)
# Past this many pixels, a thin strip is never resized whole only to be cropped.
_MAX_WASTED_PIXELS = 16_000_000
_WIDEST_SUPPORT = 3  # Lanczos

_Box = tuple[float, float, float, float]


def resize(source: Array | Picture, size: Size, region: Region, name: str) -> Array:
    """Compute one region of `source` resized to `size`."""
    resample = FILTERS[name]
    if isinstance(source, Picture):
        direct = source.shortcuts and resample not in _STEPPED
        image = _resize_image(source.image, source.extent, size, region, resample, direct)
        return source.pixels(image)
    extent = (0, 0, source.shape[1], source.shape[0])
    planes = source if source.dtype == np.uint8 else source.astype(np.float32)
    resized = [
        _resize_image(Image.fromarray(plane), extent, size, region, resample, direct=False)
        for plane in planes.transpose(2, 0, 1)
    ]
    return np.stack([np.asarray(plane) for plane in resized], axis=2).astype(source.dtype)


def _resize_image(
    image: Image.Image,
    extent: _Box,
    size: Size,
    region: Region,
    resample: Image.Resampling,
    direct: bool,
) -> Image.Image:
    """Resize the whole image and crop it, or if `direct`, compute only the region.

    Pillow keeps a box in float32, so the direct way puts a few pixels one level off.
    """
    height, width = size
    is_strip = height * width - region.height * region.width > _MAX_WASTED_PIXELS
    if not (direct or is_strip):
        return image.resize((width, height), resample, extent).crop(region.box)
    x, y = (extent[2] - extent[0]) / width, (extent[3] - extent[1]) / height
    left, right = extent[0] + region.left * x, min(extent[0] + region.right * x, extent[2])
    top, bottom = extent[1] + region.top * y, min(extent[1] + region.bottom * y, extent[3])
    if is_strip:  # Far along a strip float32 is too coarse, so bring the region near the origin.
        margin = _WIDEST_SUPPORT * max(x, y, 1) + 1
        x0, y0 = max(0, int(left - margin)), max(0, int(top - margin))
        x1 = min(image.width, math.ceil(right + margin))
        y1 = min(image.height, math.ceil(bottom + margin))
        image = image.crop((x0, y0, x1, y1))
        left, top, right, bottom = left - x0, top - y0, right - x0, bottom - y0
    return image.resize((region.width, region.height), resample, (left, top, right, bottom))
