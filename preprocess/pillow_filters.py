"""Pillow's resampling filters, which torchvision, timm and transformers use."""

import math

import numpy as np
from PIL import Image

from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.picture import Picture, Region
from infer_cli.support.arrays import Array

_NAMES = ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")
FILTERS = {f"pillow-{name}": Image.Resampling[name.upper()] for name in _NAMES}
ANTIALIASED = frozenset(FILTERS) - {"pillow-nearest"}
WITH_SIMD = ("pillow-bilinear", "pillow-bicubic", "pillow-lanczos")  # In simd_filters.py too.

# These two step from one source pixel to the next, so a tie rounded the other way would change
# a pixel by far more than one level. They resize the whole picture even when shortcuts are on.
_STEPPED = ("pillow-nearest", "pillow-box")
# Past this many pixels, a thin strip is never resized whole only to be cropped.
_MAX_WASTED_PIXELS = 16_000_000
_WIDEST_SUPPORT = 3  # Lanczos


def resize(source: Array | Picture, size: Size, region: Region, name: str) -> Array:
    """Compute one region of `source` resized to `size`."""
    if isinstance(source, Picture):
        return source.pixels(_resize_picture(source, size, region, name))
    height, width = source.shape[:2]
    values = source if source.dtype == np.uint8 else source.astype(np.float32)
    planes = []
    for plane in values.transpose(2, 0, 1):
        picture = Picture(Image.fromarray(plane), (height, width), (0, 0, width, height))
        planes.append(np.asarray(_resize_picture(picture, size, region, name)))
    return np.stack(planes, axis=2).astype(source.dtype)


def _resize_picture(picture: Picture, size: Size, region: Region, name: str) -> Image.Image:
    """Resize the whole picture and crop it, or with shortcuts, compute the region directly.

    Pillow keeps a box in float32, so the direct way puts a few pixels one level off.
    """
    image, extent, resample = picture.image, picture.extent, FILTERS[name]
    height, width = size
    direct = picture.shortcuts and name not in _STEPPED
    is_strip = height * width - region.height * region.width > _MAX_WASTED_PIXELS
    if not (direct or is_strip):
        resized = image.resize((width, height), resample, extent)
        return resized.crop((region.left, region.top, region.right, region.bottom))
    x, y = (extent[2] - extent[0]) / width, (extent[3] - extent[1]) / height
    left, right = extent[0] + region.left * x, min(extent[0] + region.right * x, extent[2])
    top, bottom = extent[1] + region.top * y, min(extent[1] + region.bottom * y, extent[3])
    # Far along a strip float32 is too coarse. And for a tall picture Pillow 13 swaps its passes,
    # even if the box is square, which moves pixels by many levels. So cut the region out first.
    if is_strip or (image.height > image.width and region.height < height):
        margin = _WIDEST_SUPPORT * max(x, y, 1) + 1
        x0, y0 = max(0, int(left - margin)), max(0, int(top - margin))
        x1 = min(image.width, math.ceil(right + margin))
        y1 = min(image.height, math.ceil(bottom + margin))
        image = image.crop((x0, y0, x1, y1))
        left, top, right, bottom = left - x0, top - y0, right - x0, bottom - y0
    return image.resize((region.width, region.height), resample, (left, top, right, bottom))
