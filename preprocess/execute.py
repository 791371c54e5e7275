"""Running a chain of transforms, fused where that leaves the values the same."""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import Any, cast

import numpy as np

from infer_cli.errors import Error
from infer_cli.preprocess import pillow_filters
from infer_cli.preprocess.checks import Size, Step, as_hwc, as_size
from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.geometry import CenterCrop, Resize
from infer_cli.preprocess.picture import Picture, Region
from infer_cli.preprocess.values import (
    HWC2CHW,
    ConvertColor,
    Normalize,
    Quantize,
    Rescale,
    TypeCast,
)
from infer_cli.support.arrays import Array

OnStage = Callable[[str], object]
"""Called with the name of each stage of the work as that stage ends, for timing."""

_PER_VALUE = (Normalize, Quantize, Rescale, TypeCast)
_LONGEST_SIMD_SIDE = 8192  # Thin strips need the care that the usual resize takes with them.


class Execute:
    """Apply `steps` in order. A step is a transform, or any callable from array to array.

    The resize computes only what a later crop keeps, and the steps after it become one table
    look-up. With `shortcuts`, and unless the chain has `Decode(exact=True)`, an antialiased
    resize may also move values slightly: see docs/preprocessing.md. `simd` is a further shortcut.
    """

    def __init__(
        self, steps: Iterable[Step] | Step, *, shortcuts: bool = False, simd: bool = False
    ) -> None:
        chain = list(steps) if isinstance(steps, Iterable) else [steps]
        for step in chain:
            if isinstance(step, type) or not callable(step):
                raise Error(f"{step!r} is not a transform", hint="a step looks like Resize(256)")
        self._shortcuts = shortcuts
        self._resize = next((step for step in chain if isinstance(step, Resize)), None)
        at = chain.index(self._resize) if self._resize else len(chain)
        self._before, self._after = chain[:at], chain[at + 1 :]
        self._decode = chain[0] if at == 1 and isinstance(chain[0], Decode) else None
        may_move_pixels = shortcuts and self._decode and not self._decode.exact
        has_filter = self._resize and self._resize.filter in pillow_filters.WITH_SIMD
        self.uses_simd = bool(
            simd and may_move_pixels and has_filter and find_spec("cykooz_resizer")
        )
        # A crop can be fused with the resize if only per-pixel steps come between them.
        spatial = (s for s in self._after if not isinstance(s, (*_PER_VALUE, ConvertColor)))
        self._crop = crop if isinstance(crop := next(spatial, None), CenterCrop) else None
        self._table = LookupTable.from_steps([s for s in self._after if s is not self._crop])

    def __call__(self, data: Any) -> Array:
        return self.run(data)

    def resize_crop_table(self) -> "tuple[Resize, CenterCrop | None, LookupTable] | None":
        """Return the fused steps, if the whole chain is a Decode followed by just these."""
        if self._decode and self._resize and self._table:
            return self._resize, self._crop, self._table
        return None

    def run(self, data: Any, on_stage: OnStage | None = None) -> Array:
        on_stage = on_stage or ignore_stage
        if (resize := self._resize) is None:
            return _apply(self._before, data)
        if decode := self._decode:
            shortcuts = self._shortcuts and resize.is_antialiased and not decode.exact
            with decode.open_picture(data, resize.output_size if shortcuts else None) as picture:
                on_stage("decode")
                pixels = self._resize_and_crop(resize, picture, picture.size)
        else:
            image = _apply(self._before, data)
            on_stage("decode")
            if as_hwc(resize, image) is not image:  # Each step has its own way with a 2-D array.
                return _apply([resize, *self._after], image)
            pixels = self._resize_and_crop(resize, image, image.shape[:2])
        on_stage("resize")
        tensor = self._apply_after(pixels)
        on_stage("normalize")
        return tensor

    def _apply_after(self, pixels: Array) -> Array:
        padded = self._crop is not None and pixels.shape[:2] != as_size(self._crop.size)
        if not padded and all(step is self._crop for step in self._after):
            return np.require(pixels, requirements="W")
        if self._table and not padded and pixels.dtype == np.uint8 and pixels.shape[2] == 3:
            return self._table(pixels)
        return np.require(_apply(self._after, pixels), requirements="W")

    def _resize_and_crop(self, resize: Resize, source: Array | Picture, source_size: Size) -> Array:
        size = resize.output_size(source_size)
        region = self._crop.region_in(size).within(size) if self._crop else Region(0, 0, *size)
        if self.uses_simd and isinstance(source, Picture) and max(size) <= _LONGEST_SIMD_SIDE:
            from infer_cli.preprocess import simd_filters

            return simd_filters.resize(source, size, region, resize.filter)
        return resize.resize_region(source, size, region)


def ignore_stage(stage: str) -> None:
    """The `OnStage` of a run that is not being timed."""


def _apply(steps: Sequence[Step], data: Any) -> Array:
    for step in steps:
        data = step(data)
    return cast("Array", data)


class LookupTable:
    """Per-value steps, computed in advance for all 256 levels of each of three channels."""

    def __init__(self, values: Array, swapped: bool, channels_first: bool) -> None:
        self.values, self.swapped = values.T.ravel(), swapped
        self._mean_and_std: Array | None = None
        """For Normalize alone, on whole planes, the arithmetic takes half a look-up's time."""
        self._channels_first = channels_first
        starts = np.arange(3, dtype=np.intp) * 256
        self._starts = starts[:, None, None] if channels_first else starts

    @classmethod
    def from_steps(cls, steps: list[Step]) -> "LookupTable | None":
        """Return None unless the steps only map values, swap channels and move them first."""
        channels_first = bool(steps) and isinstance(steps[-1], HWC2CHW)
        steps = steps[:-1] if channels_first else steps
        swaps = steps.count(ConvertColor("bgr"))
        if swaps + sum(isinstance(step, _PER_VALUE) for step in steps) < len(steps):
            return None
        ramp = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3)
        try:
            values = _apply(steps, ramp)[0]
        except Error:  # These steps are for another number of channels.
            return None
        table = cls(values, swaps % 2 == 1, channels_first)
        plain = [step for step in steps if step != TypeCast("float32")]
        if channels_first and len(plain) == 1 and isinstance(only := plain[0], Normalize):
            table._mean_and_std = np.array([only.mean, only.std], np.float32)[:, :, None, None]
        return table

    def __call__(self, pixels: Array) -> Array:
        pixels = pixels[:, :, ::-1] if self.swapped else pixels
        pixels = pixels.transpose(2, 0, 1) if self._channels_first else pixels
        if self._mean_and_std is not None:
            planes = pixels.astype(np.float32, order="C")
            planes -= self._mean_and_std[0]
            planes /= self._mean_and_std[1]
            return planes
        return np.asarray(self.values.take(np.add(pixels, self._starts, order="C"), mode="clip"))
