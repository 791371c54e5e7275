"""The small copies of the images that the page holds."""

import base64
import io

from PIL import Image

from infer_cli.errors import ImageError
from infer_cli.preprocess.decode import Decode
from infer_cli.preprocess.execute import Execute
from infer_cli.preprocess.geometry import Resize
from infer_cli.sources.kinds import source_named

_QUALITY = 65


def picture_of(name: str, decode: Decode, side: int) -> str | None:
    """Return the image as a JPEG in base64, `side` pixels long, or None if it cannot be read."""
    source = source_named(name)
    if not source.can_reopen():
        return None
    resize = Resize(side, "pillow-bilinear", fit="contain")
    try:
        with source.open(decode.max_bytes) as content:
            pixels = Execute([decode, resize], shortcuts=True)(content)
    except ImageError:
        return None
    Image.fromarray(pixels).save(data := io.BytesIO(), "JPEG", quality=_QUALITY, optimize=True)
    return base64.b64encode(data.getvalue()).decode()
