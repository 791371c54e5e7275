"""Opening each raster format far enough to know its size, without decoding its pixels."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import IO, NamedTuple

from PIL import Image, ImageFile

_PLUGIN_NAMES = {"JPEG2000": "Jpeg2K", "WEBP": "WebP"}


class OpenedImage(NamedTuple):
    """An image's size, and a function that decodes it."""

    width: int
    height: int
    bytes_per_pixel: int  # An upper estimate of the memory that decoding and converting take.
    load: Callable[[], Image.Image]


@cache
def _opener(name: str) -> Callable[[IO[bytes], str], ImageFile.ImageFile]:
    """Import the one Pillow plugin that reads a format."""
    if name == "HEIF":
        from pi_heif.as_plugin import HeifImageFile

        return HeifImageFile  # type: ignore[no-any-return]
    import_module(f"PIL.{_PLUGIN_NAMES.get(name, name.capitalize())}ImagePlugin")
    return Image.OPEN[name][0]


def open_with_pillow(file: IO[bytes], name: str, max_pixels: int) -> ImageFile.ImageFile:
    try:
        return _opener(name)(file, "")
    except Image.DecompressionBombError:  # A few plugins apply Pillow's own limit as they open.
        allow_pixels(max_pixels // 2)
        file.seek(0)
        return _opener(name)(file, "")


def allow_pixels(count: int) -> None:
    """Lift Pillow's process-wide limit, but only when and as far as a picture needs it."""
    if Image.MAX_IMAGE_PIXELS is not None and count > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = count
