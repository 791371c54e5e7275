"""BMPs whose channels have arbitrary bit masks. Pillow reads only the common layouts."""

import struct
from typing import IO

import numpy as np
from PIL import Image

from infer_cli.preprocess.readers import OpenedImage

_MASKED_COMPRESSIONS = (3, 6)  # BI_BITFIELDS and BI_ALPHABITFIELDS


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
