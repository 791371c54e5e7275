"""What the decoder hands to the resize: a picture that is still in Pillow's memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from PIL import Image

from infer_cli.preprocess.checks import Size
from infer_cli.support.arrays import Array


class Region(NamedTuple):
    """A rectangle of pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    def within(self, size: Size) -> "Region":
        """Return the part that lies inside an image of this size."""
        top, left = max(self.top, 0), max(self.left, 0)
        return Region(top, left, min(self.bottom, size[0]) - top, min(self.right, size[1]) - left)


class Picture(NamedTuple):
    """A decoded and upright image."""

    image: Image.Image  # In mode RGB, or L: grey stays one channel for as long as it can.
    size: Size  # The full size, which a JPEG decoded at reduced scale no longer has.
    extent: tuple[float, float, float, float]
    """The box of `image` that shows the picture. A reduced JPEG can end in a partial pixel."""
    shortcuts: bool = False  # Whether the resize may trade the last bit of a pixel for speed.
    to_srgb: Callable[[Image.Image], Image.Image] | None = None
    """A colour conversion that is put off until after the resize, where it costs far less."""

    def pixels(self, part: Image.Image) -> Array:
        """Turn the image, or something cut or resized from it, into an RGB array."""
        if self.to_srgb:
            part = self.to_srgb(part)
        return np.asarray(part if part.mode == "RGB" else part.convert("RGB"))
