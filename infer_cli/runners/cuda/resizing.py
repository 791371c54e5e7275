"""Turning a recipe and each picture's header into the arguments of resize.cu."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from infer_cli.preprocess import color
from infer_cli.preprocess.execute import LookupTable
from infer_cli.preprocess.geometry import CenterCrop, Resize
from infer_cli.preprocess.picture import Region
from infer_cli.sources.jpeg_header import Header
from infer_cli.spec.spec import Spec
from infer_cli.support.arrays import Array

# In the order of resize.cu's FILTER.
_FILTERS = ["linear", "cubic"]
_FILTERS += ["pillow-bilinear", "pillow-bicubic", "pillow-lanczos", "pillow-hamming"]
_C_TYPE_OF_SIZE = {1: "char", 2: "short", 4: "int", 8: "long long"}
_ALIGNMENT = 64

Geometry = tuple[int, ...]
"""A decoded picture's size in bytes, its row pitch, the offset of its upright top left corner,
and then the fields `right` to `top` of `Picture` in resize.cu."""


class Jpeg(NamedTuple):
    """A file for the card to decode, and the slot of the batch that it goes to."""

    slot: int
    data: bytes | memoryview
    header: Header
    geometry: Geometry


class ResizePlan:
    """A recipe in the form that resize.cu takes: a resize, a centre crop and a table of values."""

    def __init__(
        self, spec: Spec, resize: Resize, crop: CenterCrop | None, table: LookupTable
    ) -> None:
        self._decode, self._resize, self._crop = spec.recipe.decode, resize, crop
        shape = spec.preprocessor.sample_shape
        self.size = shape[:2] if spec.input.channels_last else shape[1:]
        self.values, self.swapped = table.values, table.swapped
        self._geometry = lru_cache(1 << 14)(self._compute_geometry)

    @classmethod
    def of(cls, spec: Spec) -> "ResizePlan | None":
        """Return None if the kernel cannot do this recipe."""
        steps = spec.preprocessor.chain.resize_crop_table()
        if not steps or steps[0].filter not in _FILTERS or spec.recipe.decode.exact:
            return None
        return cls(spec, *steps)

    def kernel_source(self, value_bytes: int) -> str:
        settings = f"#define FILTER {_FILTERS.index(self._resize.filter)}\n"
        settings += f"#define VALUE unsigned {_C_TYPE_OF_SIZE[value_bytes]}\n"
        return settings + Path(__file__).with_name("resize.cu").read_text()

    def geometry(self, header: Header) -> Geometry | None:
        """Return None for a picture that is over the limit, or that the crop would have to pad."""
        return self._geometry(header.width, header.height, header.orientation, header.sampling)

    def _compute_geometry(
        self, width: int, height: int, orientation: int, sampling: int
    ) -> Geometry | None:
        pitch = -(-3 * width // _ALIGNMENT) * _ALIGNMENT
        x = -3 if orientation in (2, 3, 7, 8) else 3  # Steps in bytes.
        y = -pitch if orientation in (3, 4, 6, 7) else pitch
        corner = max(0, -x) * (width - 1) + max(0, -y) * (height - 1)
        steps, upright = ((y, x), (width, height)) if orientation > 4 else ((x, y), (height, width))
        across, down = sampling >> 4 == 2, sampling & 15 == 2
        subsampled = (down, across) if orientation > 4 else (across, down)
        resized = self._resize.output_size(upright)
        crop = self._crop.region_in(resized) if self._crop else Region(0, 0, *resized)
        needs_padding = crop.within(resized) != crop or crop[2:] != self.size
        if needs_padding or width * height > self._decode.max_pixels:
            return None
        sizes = *upright[::-1], *resized[::-1]
        return pitch * height, pitch, corner, *steps, *subsampled, *sizes, crop.left, crop.top


def layout(geometries: Sequence[Geometry]) -> tuple[Array, Array, int]:
    """Return the geometries as rows, each picture's offset in one buffer, and the buffer's size."""
    rows = np.array(geometries, np.int64)
    ends = rows[:, 0].cumsum()
    return rows, ends - rows[:, 0], int(ends[-1])


def pictures(rows: Array, addresses: Array, colors: Sequence[int], slots: Sequence[int]) -> Array:
    """Build the kernel's array of `Picture` structs."""
    return np.column_stack([addresses + rows[:, 2], np.array(colors, np.int64), rows[:, 3:], slots])


def color_table(profile: bytes, grey: bool) -> Array | None:
    """Tabulate a colour profile for every third level of each channel. Return None for sRGB."""
    if not (convert := color.to_srgb(profile, "L" if grey else "RGB")):
        return None
    levels = np.arange(0, 256, 3, dtype=np.uint8)
    grids = np.meshgrid(levels, levels, levels, indexing="ij")
    cube = np.stack(grids, -1).reshape(len(levels), -1, 3)
    return np.array(convert(Image.fromarray(cube[:, :, 0] if grey else cube)))
