"""Transforms that resize, crop and pad. Each library's way of rounding sizes has a name."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from infer_cli.errors import Error, ImageError
from infer_cli.preprocess import checks, opencv_filters, pillow_filters
from infer_cli.preprocess.checks import Size, as_hwc, as_size, set_fields
from infer_cli.preprocess.picture import Picture, Region
from infer_cli.support.arrays import Array

_MAX_RESIZED_PIXELS = 100_000_000

# The length of `side` once `guide` has become `target`. The order of operations and the float
# type decide the ties, so each line repeats its library's arithmetic.
_ROUNDINGS: dict[str, Callable[[int, int, int], int]] = {
    "mindspore": lambda side, guide, target: int(_in_float32(side, guide, target)),
    "mindspore-1.3": lambda side, guide, target: int(_in_float32(side, guide, target) + 0.5),
    "torchvision": lambda side, guide, target: int(target * side / guide),
    "timm": lambda side, guide, target: round(side / (guide / target)),
    "paddle": lambda side, guide, target: round(side * (target / guide)),
    "paddleocr": lambda side, guide, target: math.ceil(target * (side / guide)),
}


def _in_float32(side: int, guide: int, target: int) -> float:
    return float(np.float32(side) / np.float32(guide) * np.float32(target))


@dataclass(frozen=True)
class Resize:
    """Make the short side `size`, or stretch to `size` = (height, width).

    `fit="cover"` keeps the aspect ratio and covers `size`; `fit="contain"` stays inside it.
    `fit="height"` matches its height, and squeezes a picture that would then be too wide.
    The default filter and rounding are MindSpore's.
    """

    size: int | Size
    filter: str = "linear"
    rounding: str = "mindspore"
    fit: str = "auto"

    def __post_init__(self) -> None:
        set_fields(self, size=checks.side_or_size(self.size))
        checks.one_of("filter", self.filter, [*opencv_filters.FILTERS, *pillow_filters.FILTERS])
        checks.one_of("rounding", self.rounding, _ROUNDINGS)
        checks.one_of("fit", self.fit, ("auto", "cover", "contain", "height"))

    def __call__(self, image: Array) -> Array:
        source = as_hwc(self, image)
        size = self.output_size(source.shape[:2])
        resized = self.resize_region(source, size, Region(0, 0, *size))
        return resized[:, :, 0] if image.ndim == 2 else resized

    @property
    def is_antialiased(self) -> bool:
        return self.filter in pillow_filters.ANTIALIASED

    def output_size(self, source: Size) -> Size:
        if self.fit == "auto" and not isinstance(self.size, int):
            return self.size
        (height, width), (to_height, to_width) = source, as_size(self.size)
        scaled = _ROUNDINGS[self.rounding]
        if self.fit == "height":
            return to_height, min(to_width, max(1, scaled(width, height, to_height)))
        if (height * to_width <= width * to_height) == (self.fit != "contain"):
            return to_height, max(1, scaled(width, height, to_height))
        return max(1, scaled(height, width, to_width)), to_width

    def resize_region(self, source: Array | Picture, size: Size, region: Region) -> Array:
        """Compute one region of the image that resizing `source` to `size` would give."""
        if region.height * region.width > _MAX_RESIZED_PIXELS:
            raise ImageError(f"resized, it would be {size[1]} x {size[0]} pixels", "too_large")
        if isinstance(source, np.ndarray) and source.shape[2] > 4:
            hint = "Resize takes height x width x channels, so it comes before HWC2CHW"
            raise Error(f"cannot resize an image of {source.shape[2]} channels", hint=hint)
        library = pillow_filters if self.filter in pillow_filters.FILTERS else opencv_filters
        return np.asarray(library.resize(source, size, region, self.filter))


@dataclass(frozen=True)
class CenterCrop:
    """Keep the middle `size` (a side, or height and width), padding a short side with `fill`.

    With d pixels to spare the crop starts at floor(d / 2), or for `rounding="torchvision"` at
    d / 2 rounded half to even.
    """

    size: int | Size
    rounding: str = "floor"
    fill: Sequence[float] = (0.0,)

    def __post_init__(self) -> None:
        size, fill = checks.side_or_size(self.size), checks.finite_numbers("fill", self.fill)
        set_fields(self, size=size, fill=fill)
        checks.one_of("rounding", self.rounding, ("floor", "torchvision"))

    def __call__(self, image: Array) -> Array:
        source = as_hwc(self, image)
        region = self.region_in(source.shape[:2])
        cropped = _copy_region(source, region, self.fill)
        return cropped[:, :, 0] if image.ndim == 2 else cropped

    def region_in(self, source: Size) -> Region:
        """Return the region to keep of an image of this size. It may reach past the edges."""
        size = as_size(self.size)
        return Region(self._start(source[0] - size[0]), self._start(source[1] - size[1]), *size)

    def _start(self, spare: int) -> int:
        if self.rounding == "floor":
            return spare // 2
        return round(spare / 2) if spare >= 0 else -(-spare // 2)


@dataclass(frozen=True)
class Crop:
    """Keep `size` pixels, starting at row `top` and column `left`."""

    top: int
    left: int
    size: int | Size

    def __post_init__(self) -> None:
        top, left = checks.whole_number("top", self.top), checks.whole_number("left", self.left)
        set_fields(self, top=top, left=left, size=checks.side_or_size(self.size))

    def __call__(self, image: Array) -> Array:
        image = as_hwc(self, image)
        region = Region(self.top, self.left, *as_size(self.size))
        if region.bottom > image.shape[0] or region.right > image.shape[1]:
            actual = f"the picture is {image.shape[1]} x {image.shape[0]} pixels"
            message = f"{actual}, but the crop needs {region.right} x {region.bottom}"
            raise ImageError(message, "too_small")
        return _copy_region(image, region, (0,))


@dataclass(frozen=True)
class Pad:
    """Add a border of `fill`: one value, or one per channel."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0
    fill: Sequence[float] = (0.0,)

    def __post_init__(self) -> None:
        for edge in ("top", "bottom", "left", "right"):
            set_fields(self, **{edge: checks.whole_number(edge, getattr(self, edge))})
        set_fields(self, fill=checks.finite_numbers("fill", self.fill))

    def __call__(self, image: Array) -> Array:
        image = as_hwc(self, image)
        height = self.top + image.shape[0] + self.bottom
        width = self.left + image.shape[1] + self.right
        return _copy_region(image, Region(-self.top, -self.left, height, width), self.fill)


@dataclass(frozen=True)
class PadTo:
    """Add `fill` below and to the right, to make the image `size` (a side, or height and width)."""

    size: int | Size
    fill: Sequence[float] = (0.0,)

    def __post_init__(self) -> None:
        size, fill = checks.side_or_size(self.size), checks.finite_numbers("fill", self.fill)
        set_fields(self, size=size, fill=fill)

    def __call__(self, image: Array) -> Array:
        image, region = as_hwc(self, image), Region(0, 0, *as_size(self.size))
        if image.shape[0] > region.height or image.shape[1] > region.width:
            actual = f"the picture is {image.shape[1]} x {image.shape[0]} pixels"
            message = f"{actual}, and cannot be padded to {region.width} x {region.height}"
            raise ImageError(message, "wrong_size")
        return _copy_region(image, region, self.fill)


def _copy_region(image: Array, region: Region, fill: Sequence[float]) -> Array:
    """Copy a region out of an image, with `fill` wherever it reaches past the edge."""
    channels = image.shape[2]
    if len(fill) not in (1, channels):
        raise Error(f"the image has {channels} channel(s), but fill has {len(fill)}")
    inside = region.within(image.shape[:2])
    kept = image[inside.top : inside.bottom, inside.left : inside.right]
    if inside == region:
        return kept.copy()
    result = np.empty((region.height, region.width, channels), image.dtype)
    result[:] = np.array(fill)
    top, left = inside.top - region.top, inside.left - region.left
    result[top : top + inside.height, left : left + inside.width] = kept
    return result
