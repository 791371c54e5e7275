"""Reducing samples of more than 8 bits to 8.

Cameras and instruments often store 10, 12 or 14 bits in a 16-bit sample. Scaled as if it used all
16, such a picture is nearly black.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from infer_cli.support.arrays import Array
from infer_cli.support.notes import note

_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF tags
_MAX_SAMPLE_VALUE, _S_MAX_SAMPLE_VALUE = 281, 341
_REMEDY = "set max_value in the recipe's decode step to the value that means white"


class Depth(NamedTuple):
    """What a file says about its samples."""

    bits: int = 16  # The width of an integer sample, without any sign bit.
    declared_max: float | None = None  # The largest value that the file claims to use.
    is_scaled: bool = False  # Whether the decoder has stretched a narrower range to `bits` already.
    white_is_zero: bool = False

    @classmethod
    def of_tiff(cls, tags: Mapping[int, Any]) -> "Depth":
        def largest(tag: int, default: int) -> Any:
            return np.max(tags.get(tag, default)).item()

        bits = largest(_BITS_PER_SAMPLE, 1) - (largest(_SAMPLE_FORMAT, 1) == 2)
        declared = largest(_S_MAX_SAMPLE_VALUE, 0) or largest(_MAX_SAMPLE_VALUE, 0) or None
        return cls(bits, declared, white_is_zero=tags.get(_PHOTOMETRIC) == 0)


class DepthReducer:
    """Scales samples to 8 bits for one `Decode`, and gives each of its notes only once."""

    def __init__(self, max_value: float | None) -> None:
        self._max_value, self._noted = max_value, set[str]()

    def white_level(self, peak: float, depth: Depth, is_float: bool = False) -> float:
        """Return the value that means white, in a picture whose largest sample is `peak`."""
        full = 1 if is_float else 2**depth.bits - 1
        if depth.is_scaled or (depth.bits <= 8 and not is_float):
            return full
        if self._max_value:
            return self._max_value
        declared = depth.declared_max
        if declared and is_float and 1 < peak <= declared < 2**32:
            return declared
        if declared and not is_float:
            # The tag may hold the picture's own maximum, so only its number of bits counts.
            white = min(full, 2 ** int(min(declared, full)).bit_length() - 1)
            # Samples above the declared range have been stretched already, as PNG prescribes.
            return white if peak <= white else full
        if is_float and peak > 2:
            self.note_once(f"float samples run from 0 to 1, so some are clipped: {_REMEDY}")
        elif not is_float and 0 < peak <= full // 4 and depth.bits >= 15:
            dark = "a picture of 16 bits or more leaves its top bits unused, so it comes out dark"
            self.note_once(f"{dark}: {_REMEDY}, such as 4095 for 12 bits")
        return full

    def note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            note(message)

    def reduce(self, samples: Array, depth: Depth, colors: int) -> Array:
        """Scale height x width x channels samples. After the first `colors` comes alpha."""
        is_float = samples.dtype.kind in "fb"
        color, alpha = samples[:, :, :colors], samples[:, :, colors : colors + 1]
        white = self.white_level(np.fmax.reduce(color, axis=None).item(), depth, is_float)
        pixels = _to_8_bits(color, white)
        if depth.white_is_zero:
            pixels = 255 - pixels
        if not alpha.size:
            return pixels
        full = 1 if is_float else 2**depth.bits - 1
        opaque = min(white, full) if alpha.max() <= min(white, full) else max(white, full)
        return np.dstack([pixels, _to_8_bits(alpha, opaque)])

    def reduce_grey(self, image: Image.Image, depth: Depth) -> Image.Image:
        """Scale a Pillow image of deep grey. Pillow's own conversion clips it to white."""
        samples = np.asarray(image)
        if image.mode == "I" and depth.bits == 32:
            samples = samples.view(np.uint32)
        # Pillow writes mode I, whatever it holds, as signed 32 bits; that is nearly always 16.
        if depth.bits == 31 and samples.max() < 2**16:
            depth = depth._replace(bits=16)
        result = Image.fromarray(self.reduce(samples[:, :, None], depth, 1)[:, :, 0])
        if isinstance(key := image.info.get("transparency"), int):
            result.putalpha(Image.fromarray(samples != key))
        return result


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _to_8_bits(samples: Array, white: float) -> Array:
    steps = int(white) + 1
    if samples.dtype.kind in "iu" and steps >= 256 and steps.bit_count() == 1:
        most = min(steps - 1, np.iinfo(samples.dtype).max)
        return np.asarray(samples.clip(0, most) >> (steps.bit_length() - 9), np.uint8)
    scaled = np.nan_to_num(samples.astype(np.float32), copy=False).clip(0, white)
    scaled *= 255 / white
    return np.asarray(np.rint(scaled, out=scaled), np.uint8)
