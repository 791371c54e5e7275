"""JPEG XL, and the TIFFs that Pillow cannot read, through the `formats` extra."""

from importlib import import_module
from typing import IO, Any

import numpy as np
from PIL import Image

from infer_cli.errors import ImageError, install_hint
from infer_cli.preprocess.color import to_8_bits
from infer_cli.preprocess.readers import OpenedImage

_ORIENTATION, _ICC_PROFILE = 274, 34675  # TIFF tags
_JXL_RATIOS = (None, (1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def _import_extra(name: str, purpose: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        message = f"{purpose} needs the formats extra: {install_hint('formats')}"
        raise ImageError(message, "unsupported") from None


def open_jxl(file: IO[bytes]) -> OpenedImage:
    imagecodecs = _import_extra("imagecodecs", "JPEG XL")
    width, height = _jxl_size(_jxl_codestream_start(file))

    def load() -> Image.Image:
        file.seek(0)
        pixels = to_8_bits(imagecodecs.jpegxl_decode(file.read(), index=0))
        pixels = pixels[0] if pixels.ndim == 4 else pixels
        return Image.fromarray(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels)

    return OpenedImage(width, height, 40, load)


def _jxl_codestream_start(file: IO[bytes]) -> bytes:
    """Return the bytes that follow the signature, whether or not the file has a container."""
    if file.read(2) == b"\xff\x0a":
        return file.read(16)
    file.seek(0)
    while len(box := file.read(8)) == 8:
        size, used = int.from_bytes(box[:4]), 8
        if size == 1:
            size, used = int.from_bytes(file.read(8)), 16
        if box[4:] in (b"jxlc", b"jxlp"):
            return file.read(24)[2 if box[4:] == b"jxlc" else 6 :]
        file.seek(max(size - used, 0), 1)
    raise EOFError


def _jxl_size(start: bytes) -> tuple[int, int]:
    """Return the width and height from the SizeHeader of ISO/IEC 18181-1."""
    stream = int.from_bytes(start, "little")

    def take(count: int) -> int:
        nonlocal stream
        stream, value = divmod(stream, 1 << count)
        return value

    in_eights = take(1)

    def side() -> int:
        return 8 * (take(5) + 1) if in_eights else take((9, 13, 18, 30)[take(2)]) + 1

    height = side()
    ratio = _JXL_RATIOS[take(3)]
    return (height * ratio[0] // ratio[1] if ratio else side()), height


def open_tiff(file: IO[bytes], file_size: int) -> OpenedImage:
    tifffile = _import_extra("tifffile", "this TIFF is damaged, or it")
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
        pixels = to_8_bits(samples, page.bitspersample - (samples.dtype.kind == "i"))
        if kind == "MINISWHITE":
            pixels[:, :, 0] = 255 - pixels[:, :, 0]
        alpha = {(1,): "a", (2,): "A"}.get(tuple(page.extrasamples[:1]), "") if colors < 4 else ""
        mode = {1: "L", 3: "RGB", 4: "CMYK"}[colors] + alpha
        kept = pixels[:, :, : colors + len(alpha)]
        image = Image.frombytes(mode, (page.imagewidth, page.imagelength), kept.tobytes())
        image.info["icc_profile"] = page.tags.valueof(_ICC_PROFILE)
        image.getexif()[_ORIENTATION] = int(page.tags.valueof(_ORIENTATION, 1))
        return image

    bytes_per_pixel = 3 * page.samplesperpixel * max(page.bitspersample // 8, 4)
    return OpenedImage(page.imagewidth, page.imagelength, bytes_per_pixel, load)
