"""Converting what a file stores (CMYK, alpha, a colour profile) to 8-bit RGB or grey."""

import io
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from PIL import Image

Conversion = Callable[[Image.Image], Image.Image]

_GREY_MODES = ("1", "L", "LA", "La")
_PROFILE_SPACES = {"RGB": b"RGB ", "L": b"GRAY", "CMYK": b"CMYK"}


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


@lru_cache(maxsize=64)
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
