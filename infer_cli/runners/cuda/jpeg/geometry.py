"""Working out, from a recipe and a picture's header, which part of it to decode and how finely."""

import math
import struct
from functools import lru_cache
from typing import NamedTuple

from infer_cli.preprocess.checks import Size
from infer_cli.preprocess.decode import jpeg_scale
from infer_cli.preprocess.execute import LookupTable
from infer_cli.preprocess.geometry import CenterCrop, Resize
from infer_cli.preprocess.picture import Region
from infer_cli.sources.jpeg_header import Header
from infer_cli.spec.preprocessor import Preprocessor

# How many pixels each filter reaches to either side, in the order of resize.cu's FILTER.
FILTERS = {"linear": 1, "cubic": 2, "pillow-bilinear": 1, "pillow-bicubic": 2}
FILTERS |= {"pillow-lanczos": 3, "pillow-hamming": 1}

_GEOMETRY = struct.Struct("=15i 3i2f 3i2f 4x")
_CHROMA_REACH = 2  # In pixels. A shared colour sample is blended with the next one.


class Layout(NamedTuple):
    """`packed` is four sizes of buffers, as 64-bit integers, and then picture.cu's `Geometry`."""

    packed: bytes
    size: int  # Of those buffers together.


class _Window(NamedTuple):
    """The pixels that the resize reads along one axis of the upright picture, at reduced scale."""

    stored: range  # Their places along the matching axis of the stored picture.
    start: float
    scale: float


class ResizePlan:
    """A recipe in the form that the kernels take: a resize, a centre crop and a table of values."""

    def __init__(
        self, source: Preprocessor, resize: Resize, crop: CenterCrop | None, table: LookupTable
    ) -> None:
        self._max_pixels, self._resize, self._crop = source.recipe.decode.max_pixels, resize, crop
        shape = source.sample_shape
        self.height, self.width = shape[:2] if source.input.channels_last else shape[1:]
        self.filter, self.values, self.swapped = resize.filter, table.values, table.swapped
        self._cached_layout = lru_cache(1 << 14)(self._layout)

    @classmethod
    def of(cls, preprocessor: Preprocessor) -> "ResizePlan | None":
        """Return None if the kernels cannot do this recipe."""
        steps = preprocessor.chain.resize_crop_table()
        if not steps or steps[0].filter not in FILTERS or preprocessor.recipe.decode.exact:
            return None
        return cls(preprocessor, *steps)

    def layout(self, header: Header) -> Layout | None:
        """Return None for a picture that is over the limit, or that the crop would have to pad."""
        return self._cached_layout(*header[:-1])

    def _layout(
        self, width: int, height: int, grey: bool, sampling: int, orientation: int
    ) -> Layout | None:
        is_turned = orientation > 4
        upright = (width, height) if is_turned else (height, width)
        resized = self._resize.output_size(upright)
        if width * height > self._max_pixels or not (crop := self._crop_in(resized)):
            return None
        scale = jpeg_scale(upright, resized) if self._resize.is_antialiased else 1
        mirrored, upside_down = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
        across = self._window(upright[1] / scale, resized[1], crop.left, crop.right, mirrored)
        down = self._window(upright[0] / scale, resized[0], crop.top, crop.bottom, upside_down)
        xs, ys = (down.stored, across.stored) if is_turned else (across.stored, down.stored)

        luma_across, luma_down, luma_side = *divmod(sampling, 16), 8 // scale
        # Where it can, libjpeg enlarges the colour by a finer transform, and not by blending.
        chroma_side = min(8, 2 * luma_side) if sampling == 0x22 else luma_side
        units = -(-width // (8 * luma_across)), -(-height // (8 * luma_down))
        columns = _units_holding(xs, luma_across * luma_side, units[0])
        rows = _units_holding(ys, luma_down * luma_side, units[1])

        geometry = _GEOMETRY.pack(
            *(-(-width // scale), -(-height // scale), 1 if grey else 3),
            *(luma_across, luma_down, luma_side, chroma_side, *units),
            *(columns.start, rows.start, len(columns), len(rows), xs.start, ys.start),
            *_axis(across, along_y=is_turned),
            *_axis(down, along_y=not is_turned),
        )
        luma, chroma, kept = luma_across * luma_down, 0 if grey else 2, len(columns) * len(rows)
        sizes = (
            kept * (luma + chroma) * 64 * 2,
            kept * (luma * luma_side**2 + chroma * chroma_side**2),
            len(down.stored) * len(across.stored) * 4,
            len(down.stored) * self.width * 8,
        )
        return Layout(struct.pack("=4q", *sizes) + geometry, sum(sizes))

    def _crop_in(self, resized: Size) -> Region | None:
        crop = self._crop.region_in(resized) if self._crop else Region(0, 0, *resized)
        fits = crop.within(resized) == crop and crop[2:] == (self.height, self.width)
        return crop if fits else None

    def _window(self, side: float, resized: int, first: int, end: int, flipped: bool) -> _Window:
        """`side` ends in a part of a pixel, if the scale does not divide the picture evenly."""
        pixels, scale = math.ceil(side), side / resized
        start = first * scale + (pixels - side if flipped else 0)
        reach = 1 + FILTERS[self.filter] * (max(scale, 1) if self._resize.is_antialiased else 1)
        low = max(0, math.floor(start - reach))
        high = min(pixels, math.ceil(start + (end - first) * scale + reach))
        places = range(pixels)[::-1] if flipped else range(pixels)
        return _Window(places[low:high], start - low, scale)


def _units_holding(pixels: range, unit_side: int, units: int) -> range:
    low, high = sorted((pixels[0], pixels[-1]))
    first, last = (low - _CHROMA_REACH) // unit_side, (high + _CHROMA_REACH) // unit_side
    return range(max(0, first), min(units, last + 1))


def _axis(window: _Window, along_y: bool) -> tuple[float, ...]:
    """Return the fields of picture.cu's `Axis`."""
    steps = (0, window.stored.step) if along_y else (window.stored.step, 0)
    return len(window.stored), *steps, window.start, window.scale
