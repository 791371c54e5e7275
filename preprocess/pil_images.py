"""Taking a PIL image from a caller, with all that its file would have told the decoder."""

import io

from PIL import Image, ImageFile

from infer_cli.errors import ImageError
from infer_cli.preprocess import orientations, png_chunks, readers
from infer_cli.preprocess.depth import Depth
from infer_cli.preprocess.failures import to_image_error

DEPTH_KEY = "declared_depth"  # A key of our own in a copy's `info`.


def undecoded_file(image: Image.Image) -> bytes | None:
    """Return the file of a caller's PIL image, if Pillow has only opened it and there is a gain.

    From its bytes a picture is decoded exactly as by its path: a JPEG is checked for damage, a
    TIFF's thumbnail is passed over, and deep samples keep their declared range.
    """
    if not isinstance(image, ImageFile.ImageFile) or (file := getattr(image, "fp", None)) is None:
        return None
    is_deep_png = image.format == "PNG" and image.tile and ";16" in str(image.tile[0].args)
    if image.format not in ("JPEG", "MPO", "TIFF", "JPEG2000", "HEIF", "AVIF") and not is_deep_png:
        return None
    is_loaded = not image.tile and image.format != "HEIF"  # pi-heif drops the file on loading.
    if is_loaded or image.decoderconfig or image.tell():  # Or else drafted, or a later frame.
        return None
    try:
        file.seek(0)
        return bytes(file.read())
    except (OSError, ValueError):  # The file is closed, which loading the image will report.
        return None


def loaded_copy(image: Image.Image) -> Image.Image:
    """Copy a caller's PIL image, with its colour profile, depth and orientation, for `Decode`."""
    if not image.width or not image.height:
        raise ImageError("the image has no pixels", "empty")
    try:
        is_png = image.format == "PNG" and isinstance(image, ImageFile.ImageFile)
        rawmode = image.tile[0].args if is_png and image.tile else None  # type: ignore[attr-defined]
        image.load()
        copy = image.copy()
        copy.info = dict(image.info)
        if tags := getattr(image, "tag_v2", None):  # A copy has no TIFF tags.
            copy.info[DEPTH_KEY] = Depth.of_tiff(tags)
        copy.getexif()[readers.ORIENTATION] = orientations.of(image)
        png_chunks.rescale_transparency(copy, rawmode)
    except Exception as error:  # Decoders raise all sorts of things on damaged data.
        raise to_image_error(error, image.format or "image", io.BytesIO(), 1) from error
    return copy
