"""Converting what a file stores (16 bits, CMYK, alpha, a colour profile) to 8-bit RGB or grey."""

import io
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from infer_cli.support.arrays import Array

Conversion = Callable[[Image.Image], Image.Image]

_GREY_MODES = ("1", "L", "LA", "La")
_PROFILE_SPACES = {"RGB": b"RGB ", "L": b"GRAY", "CMYK": b"CMYK"}
_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339  # TIFF tags


def to_8_bits(samples: Array, bits: int | None = None) -> Array:
    """Scale samples to 8 bits. Floats run from 0 to 1; integers use `bits` bits, by default all."""
    if samples.dtype.kind in "fb":
        scaled = np.nan_to_num(samples.astype(np.float32), copy=False).clip(0, 1)
        scaled *= 255
        return np.asarray(np.rint(scaled, out=scaled), np.uint8)
    bits = bits or 8 * samples.itemsize - (samples.dtype.kind == "i")
    if bits < 8:
        return to_8_bits(samples / np.float32(2**bits - 1))
    return np.asarray(samples.clip(min=0) >> (bits - 8), np.uint8)


def grey_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or float grey to 8 bits. Pillow's own conversion clips it to white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    samples, tags, bits = np.asarray(image), getattr(image, "tag_v2", {}), 16
    if tags:
        signed = tags.get(_SAMPLE_FORMAT, (1,))[0] == 2
        bits = tags[_BITS_PER_SAMPLE][0] - signed
        samples = samples.view(np.uint32) if image.mode == "I" and not signed else samples
        # Pillow writes mode I, whatever it holds, as signed 32 bits; that is nearly always 16.
        bits = 16 if bits == 31 and samples.max() < 2**16 else bits
    grey = to_8_bits(samples, bits)
    result = Image.fromarray(255 - grey if tags.get(_PHOTOMETRIC) == 0 else grey)
    if isinstance(key := image.info.get("transparency"), int):
        result.putalpha(Image.fromarray(samples != key))
    return result


def split_alpha(image: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Separate an 8-bit image into colour (RGB, L or CMYK) and, if it has any, alpha."""
    mode = "L" if image.mode in _GREY_MODES else "CMYK" if image.mode == "CMYK" else "RGB"
    if mode == "CMYK" or not image.has_transparency_data:
        return (image if image.mode == mode else image.convert(mode)), None
    if image.mode != mode + "A":
        image = image.convert(mode + "A")
    alpha = image.getchannel("A")
    return image.convert(mode), (None if alpha.getextrema() == (255, 255) else alpha)


def cmyk_to_rgb(image: Image.Image, rounding: str) -> Image.Image:
    """Convert without a profile. MindSpore floors where Pillow rounds."""
    if rounding == "round":
        return image.convert("RGB")
    from PIL import ImageChops

    *colors, black = ImageChops.invert(image).split()
    return Image.merge("RGB", [ImageChops.multiply(color, black) for color in colors])


def composite(image: Image.Image, alpha: Image.Image, background: tuple[int, ...]) -> Image.Image:
    result = Image.new("RGB", image.size, background)
    result.paste(image, mask=alpha)
    return result


@lru_cache(maxsize=16)
def to_srgb(profile: bytes, mode: str) -> Conversion | None:
    """Return the conversion from a profile to sRGB, or None if it is sRGB already or unusable."""
    if profile[16:20] != _PROFILE_SPACES[mode]:
        return None
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Without its cache, threads can share a transform.
        )
    except (ImageCms.PyCMSError, OSError):
        return None
    convert: Conversion = partial(ImageCms.ImageCmsTransform.apply, transform)
    if mode == "CMYK":
        return convert
    # A profile that moves no colour of a grid by more than one level counts as sRGB.
    levels = np.arange(0, 256, 17, dtype=np.uint8)
    cube = np.stack(np.meshgrid(levels, levels, levels), axis=-1).reshape(64, 64, 3)
    probe = Image.fromarray(cube).convert(mode)
    change = np.asarray(convert(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return convert if np.abs(change).max() > 1 else None
