"""Opening each raster format far enough to know its size, without decoding its pixels.

Pillow reads most files. BMPs with unusual bit masks are read here, and JPEG XL and the TIFFs that
Pillow cannot read go through the `formats` extra.
"""

import struct
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile

from infer_cli.errors import ImageError, install_hint
from infer_cli.preprocess import jxl_header
from infer_cli.preprocess.depth import Depth, DepthReducer

ORIENTATION, _ICC_PROFILE = 274, 34675  # TIFF and EXIF tags
_PLUGIN_NAMES = {"JPEG2000": "Jpeg2K", "WEBP": "WebP"}
_MASKED_COMPRESSIONS = (3, 6)  # BMP's BI_BITFIELDS and BI_ALPHABITFIELDS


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


def open_bitfields(file: IO[bytes]) -> OpenedImage | None:
    """Read the header of a BMP with bit masks. Return None for any other kind of BMP."""
    file.seek(0)
    fields = struct.unpack("<10xIIii2xHI20x4I", file.read(70).ljust(70, b"\0"))
    start, header_size, width, height, bits, compression, *masks = fields
    if compression not in _MASKED_COMPRESSIONS or bits not in (16, 32) or width < 1 or not height:
        return None
    has_alpha = masks[3] and (header_size >= 56 or compression == 6)
    row_bytes = (width * bits + 31) // 32 * 4

    def load() -> Image.Image:
        file.seek(start)
        if len(data := file.read(row_bytes * abs(height))) < row_bytes * abs(height):
            raise EOFError
        rows = np.frombuffer(data, f"<u{bits // 8}").reshape(abs(height), -1)[:, :width]
        rows = rows[::-1] if height > 0 else rows
        planes = [
            np.rint((rows & mask) * np.float32(255 / (mask or 1))).astype(np.uint8)
            for mask in masks[: 4 if has_alpha else 3]
        ]
        return Image.fromarray(np.dstack(planes))

    return OpenedImage(width, abs(height), 32, load)


def import_extra(name: str, purpose: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        message = f"{purpose} needs the formats extra: {install_hint('formats')}"
        raise ImageError(message, "unsupported") from None


def open_jxl(file: IO[bytes], reducer: DepthReducer) -> OpenedImage:
    imagecodecs = import_extra("imagecodecs", "JPEG XL")
    width, height, bits = jxl_header.read_header(file)

    def load() -> Image.Image:
        file.seek(0)
        samples = imagecodecs.jpegxl_decode(file.read(), index=0)
        samples = np.atleast_3d(samples[0] if samples.ndim == 4 else samples)
        pixels = reducer.reduce(samples, Depth(bits), 3 if samples.shape[2] >= 3 else 1)
        return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)

    return OpenedImage(width, height, 40, load)


def open_tiff(file: IO[bytes], file_size: int, reducer: DepthReducer, purpose: str) -> OpenedImage:
    """Open a TIFF with tifffile. `purpose` begins the message for when that is not installed."""
    tifffile = import_extra("tifffile", purpose)
    file.seek(0)
    page = tifffile.TiffFile(file, name="image").pages.first
    if any(at + count > file_size for at, count in zip(page.dataoffsets, page.databytecounts)):
        raise EOFError
    kind = page.photometric.name
    colors = {"MINISBLACK": 1, "MINISWHITE": 1, "RGB": 3, "SEPARATED": 4}.get(kind)
    if colors is None or page.imagedepth > 1:
        raise ImageError(f"a TIFF of an unsupported kind ({kind.lower()})", "unsupported")

    def load() -> Image.Image:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        samples = np.moveaxis(planes, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        depth = Depth.of_tiff({tag.code: tag.value for tag in page.tags})
        pixels = reducer.reduce(samples, depth, colors)
        alpha = {(1,): "a", (2,): "A"}.get(tuple(page.extrasamples[:1]), "") if colors < 4 else ""
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[colors] + alpha
        kept = pixels[:, :, : colors + len(alpha)]
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), kept.tobytes())
        image.info["icc_profile"] = page.tags.valueof(_ICC_PROFILE)
        image.getexif()[ORIENTATION] = int(page.tags.valueof(ORIENTATION, 1))
        return image

    bytes_per_pixel = 3 * page.samplesperpixel * max(page.bitspersample // 8, 4)
    return OpenedImage(page.imagewidth, page.imagelength, bytes_per_pixel, load)
