"""Each format's way to declare its depth, and the colour samples that Pillow cuts to 8 bits."""

from importlib.util import find_spec
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile

from infer_cli.errors import install_hint
from infer_cli.preprocess import png_chunks, readers
from infer_cli.preprocess.depth import Depth, DepthReducer, is_deep_grey
from infer_cli.support.arrays import Array

_COMPRESSION, _PLANAR_CONFIGURATION = 259, 284  # TIFF tags
_JPEG2000_START = b"\xff\x4f\xff\x51"  # The markers SOC and SIZ.
_JPEG2000_DEPTH_AT = 42  # From there to Ssiz, the first component's depth.


def depth_of(image: ImageFile.ImageFile, file: IO[bytes]) -> Depth | None:
    """Return the depth of a file that is opened but not yet loaded, or None for 8 bits or fewer."""
    depth, position = Depth(16 if is_deep_grey(image) else 8), file.tell()
    arguments: Any = image.tile[0].args if image.tile else None
    if image.format == "TIFF":
        depth = Depth.of_tiff(image.tag_v2)  # type: ignore[attr-defined]
    elif image.format == "PNG" and ";16" in str(arguments):
        bits = png_chunks.significant_bits(file)
        depth = Depth(16, 2**bits - 1 if bits else None)
    elif image.format == "PPM" and image.tile[0].codec_name != "raw" and image.mode != "1":
        is_full = arguments[-1] == 2**16 - 1 and (image.mode == "I" or _is_binary_ppm(image))
        depth = Depth(16) if is_full else depth._replace(is_scaled=True)
    elif image.format == "JPEG2000":
        file.seek(0)
        data = file.read()
        bits = (data[data.index(_JPEG2000_START) + _JPEG2000_DEPTH_AT] & 0x7F) + 1
        depth = Depth(16, is_scaled=bits != 16) if is_deep_grey(image) else Depth(bits)
    file.seek(position)
    return depth if depth.bits > 8 or is_deep_grey(image) else None


def _is_binary_ppm(image: ImageFile.ImageFile) -> bool:
    return image.tile[0].codec_name == "ppm"


def needs_all_bits(image: Image.Image, depth: Depth, reducer: DepthReducer) -> bool:
    """Whether the top 8 bits, which are all that Pillow has loaded, give the wrong picture."""
    tags = getattr(image, "tag_v2", {})
    if tags.get(_PLANAR_CONFIGURATION) == 2 and tags.get(_COMPRESSION, 1) == 1:
        return len(image.getbands()) > 1  # Pillow reads such planes as if they had 8 bits.
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        return False
    levels = np.atleast_3d(np.asarray(image))
    top_bits = int(levels[:, :, : 3 if image.mode.startswith("RGB") else 1].max())
    if reducer.white_level(((top_bits + 1) << (depth.bits - 8)) - 1, depth) != 2**depth.bits - 1:
        return True
    # Pillow rounds a JPEG 2000's brightest samples up to 256, which it stores as 0.
    if image.format != "JPEG2000" or levels.all():
        return False
    if not (has_extra := bool(find_spec("imagecodecs"))):
        flaw = "white may turn black in a JPEG 2000 of more than 8 bits"
        reducer.note_once(f"{flaw}: {install_hint('formats')}")
    return has_extra


def reduce_from_all_bits(
    image: Image.Image, file: IO[bytes], depth: Depth, reducer: DepthReducer
) -> Image.Image:
    """Decode a PNG, PPM or JPEG 2000 again, at its full depth, and scale that to 8 bits."""
    samples = np.atleast_3d(_all_bits(image, file, depth))
    colors = 3 if samples.shape[2] >= 3 else 1
    keeps_alpha = image.has_transparency_data
    pixels = reducer.reduce(samples[:, :, : colors + keeps_alpha], depth, colors)
    result = Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)
    result.info["icc_profile"] = image.info.get("icc_profile")
    return result


def _all_bits(image: Image.Image, file: IO[bytes], depth: Depth) -> Array:
    file.seek(0)
    if image.format == "PPM":
        start = readers.open_with_pillow(file, "PPM", 0).tile[0].offset
        file.seek(start)
        samples = np.frombuffer(file.read(6 * image.width * image.height), ">u2")
        return samples.reshape(image.height, image.width, 3)
    codecs = readers.import_extra("imagecodecs", f"rescaling deep colour in {image.format}")
    if image.format == "PNG":
        return np.asarray(codecs.png_decode(file.read()))
    samples = np.asarray(codecs.jpeg2k_decode(file.read()))
    # Signed samples are centred on zero.
    return (
        samples.astype(np.int32) + 2 ** (depth.bits - 1) if samples.dtype.kind == "i" else samples
    )
