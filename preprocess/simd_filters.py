"""Pillow's antialiasing filters, computed with vector instructions by cykooz.resizer.

That is about four times as fast. One value in fifty is a level away from Pillow's.
"""

import math
import threading

from cykooz_resizer import CropBox, FilterType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.picture import Picture, Region
from infer_cli.support.arrays import Array

_FILTERS = {
    "pillow-bilinear": FilterType.bilinear,
    "pillow-bicubic": FilterType.catmull_rom,
    "pillow-lanczos": FilterType.lanczos3,
}

_WIDEST_SUPPORT = 3  # Lanczos

_per_thread = threading.local()  # A resizer keeps its buffers between calls.


def resize(picture: Picture, size: Size, region: Region, name: str) -> Array:
    """Compute one region of `picture` resized to `size`."""
    image, (x0, y0, x1, y1) = picture.image, picture.extent
    x, y = (x1 - x0) / size[1], (y1 - y0) / size[0]
    left, top = x0 + region.left * x, y0 + region.top * y
    # Rounding must not take the box past the edge.
    width = min(region.width * x, image.width - left)
    height = min(region.height * y, image.height - top)
    # Left to itself the library does the vertical pass first, and so rounds otherwise than Pillow.
    reach = _WIDEST_SUPPORT * max(y, 1) + 1
    first, last = max(0, int(top - reach)), min(image.height, math.ceil(top + height + reach))
    rows = _resized(
        image, CropBox(left, first, width, last - first), region.width, last - first, name
    )
    box = CropBox(0, top - first, region.width, min(height, rows.height - (top - first)))
    return picture.pixels(_resized(rows, box, region.width, region.height, name))


def _resized(image: Image.Image, box: CropBox, width: int, height: int, name: str) -> Image.Image:
    if not (resizer := getattr(_per_thread, "resizer", None)):
        resizer = _per_thread.resizer = Resizer()
    result = Image.new(image.mode, (width, height), None)
    options = ResizeOptions(ResizeAlg.convolution(_FILTERS[name]), crop_box=box)
    resizer.resize_pil(image, result, options)
    return result
