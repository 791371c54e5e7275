"""Transforms that change values or layout, and leave the geometry alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from infer_cli.errors import Error
from infer_cli.preprocess.checks import as_hwc, finite_number, finite_numbers, one_of, set_fields
from infer_cli.support.arrays import Array

DTYPES = ("float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64")


@dataclass(frozen=True)
class Normalize:
    """Compute (x - mean) / std in float32, on an HWC image. After decoding, x is 0 to 255."""

    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        set_fields(self, mean=finite_numbers("mean", self.mean))
        set_fields(self, std=finite_numbers("std", self.std))
        if len(self.mean) != len(self.std) or min(self.std) <= 0:
            message = f"cannot normalize with mean {list(self.mean)} and std {list(self.std)}"
            raise Error(message, hint="give one mean and one positive std per channel")

    def __call__(self, image: Array) -> Array:
        image = as_hwc(self, image)
        if len(self.mean) not in (1, image.shape[2]):
            message = f"the image has {image.shape[2]} channel(s), but mean has {len(self.mean)}"
            hint = "Normalize takes height x width x channels, so it comes before HWC2CHW"
            raise Error(message, hint=hint)
        mean, std = np.array([self.mean, self.std], np.float32)
        return np.asarray((image.astype(np.float32) - mean) / std)


@dataclass(frozen=True)
class Rescale:
    """Compute x * rescale + shift, as float32."""

    rescale: float
    shift: float = 0.0

    def __post_init__(self) -> None:
        rescale, shift = finite_number("rescale", self.rescale), finite_number("shift", self.shift)
        set_fields(self, rescale=rescale, shift=shift)

    def __call__(self, image: Array) -> Array:
        # MindSpore rounds once, with a fused multiply-add; float64 gives the same bits.
        rescale, shift = float(np.float32(self.rescale)), float(np.float32(self.shift))
        return (as_hwc(self, image).astype(np.float64) * rescale + shift).astype(np.float32)


@dataclass(frozen=True)
class TypeCast:
    """Convert to another element type. Fractions are dropped on the way to an integer."""

    dtype: str

    def __post_init__(self) -> None:
        one_of("dtype", self.dtype, DTYPES)

    def __call__(self, image: Array) -> Array:
        return as_hwc(self, image).astype(self.dtype)


@dataclass(frozen=True)
class Quantize:
    """Compute x / scale + zero_point, as the nearest value of an integer type."""

    scale: float
    zero_point: float
    dtype: str

    def __post_init__(self) -> None:
        scale, zero_point = (
            finite_number(key, getattr(self, key)) for key in ("scale", "zero_point")
        )
        set_fields(self, scale=scale, zero_point=zero_point)
        one_of("dtype", self.dtype, ("uint8", "int8", "int16", "int32"))
        if scale <= 0:
            raise Error(f"cannot quantize with the scale {scale}", hint="give a positive one")

    def __call__(self, image: Array) -> Array:
        steps = np.rint(as_hwc(self, image).astype(np.float64) / self.scale + self.zero_point)
        limits = np.iinfo(self.dtype)
        return np.asarray(steps.clip(limits.min, limits.max), self.dtype)


@dataclass(frozen=True)
class ConvertColor:
    """Convert RGB to `bgr`, `gray` (one channel, as Pillow's "L"), or opaque `rgba` or `bgra`."""

    to: str

    def __post_init__(self) -> None:
        one_of("colour order", self.to, ("bgr", "gray", "rgba", "bgra"))

    def __call__(self, image: Array) -> Array:
        image = as_hwc(self, image)
        if image.shape[2] != 3:
            raise Error(f"ConvertColor takes 3 channels, not {image.shape[2]}")
        if self.to == "gray":
            luma: Array = image @ np.array([[19595], [38470], [7471]], np.int32)
            luma = (luma + 32768) >> 16 if image.dtype.kind in "iu" else luma / 65536
            return luma.astype(image.dtype)
        if self.to.startswith("bgr"):
            image = image[:, :, ::-1]
        if self.to.endswith("a"):
            image = np.pad(image, ((0, 0), (0, 0), (0, 1)), constant_values=255)
        return np.ascontiguousarray(image)


@dataclass(frozen=True)
class HWC2CHW:
    """Move the channels first."""

    def __call__(self, image: Array) -> Array:
        return np.ascontiguousarray(as_hwc(self, image).transpose(2, 0, 1))
