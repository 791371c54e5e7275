"""Finding a picture's orientation, as EXIF numbers it from 1 to 8."""

from typing import IO

from PIL import Image

from infer_cli.preprocess import heif_boxes, readers

TRANSPOSES = {  # What makes a picture of each EXIF orientation upright.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def of(image: Image.Image) -> int:
    try:
        value = image.getexif().get(readers.ORIENTATION)
    except Exception:  # A viewer shows a picture with a damaged EXIF block as it is stored.
        return 1
    return value if isinstance(value, int) and value in TRANSPOSES else 1


def hidden_by_decoder(image: Image.Image, file: IO[bytes]) -> int | None:
    """Return the EXIF orientation of a HEIF or AVIF file that has no box to turn its picture.

    Their decoders go by such boxes alone, and overwrite the tag.
    """
    if image.format == "HEIF":
        orientation = image.info.get("original_orientation")
    elif image.format == "AVIF" and "exif" in image.info:
        original = Image.new("L", (0, 0))
        original.info["exif"] = image._decoder.get_info()[4]  # type: ignore[attr-defined]
        orientation = of(original)
    else:
        return None
    if orientation not in TRANSPOSES:
        return None
    file.seek(0)
    return None if heif_boxes.has_orientation_box(file.read()) else orientation
