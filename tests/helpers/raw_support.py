"""DNG files that LibRaw can develop, written to Adobe's specification."""

import io
from pathlib import Path

import numpy as np
import tifffile

# From XYZ to the camera, which here is linear sRGB.
_MATRIX = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)


def dng(sensor, preview=None, orientation=1, compression="jpeg"):
    """`sensor` and `preview` are RGB arrays, as the sensor lies."""
    linear = (np.asarray(sensor) / 255) ** 2.2 * 65535
    rows, columns = np.indices(linear.shape[:2])
    mosaic = linear[rows, columns, rows % 2 + columns % 2].astype(np.uint16)  # RGGB.
    tags = [
        (271, "s", 0, "Example"),
        (272, "s", 0, "Camera"),
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50721, "2i", 9, [x for value in _MATRIX for x in (value, 10000)]),
        (50728, "2I", 3, (1, 1) * 3),
    ]
    pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2)), (50717, "I", 1, 65535)]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        first = np.zeros((8, 8, 3), np.uint8) if preview is None else np.asarray(preview)
        page = {"compression": compression, "rowsperstrip": len(first), "metadata": None}
        writer.write(first, subfiletype=1, subifds=1, extratags=tags, **page)
        writer.write(mosaic, photometric="cfa", extratags=pattern, metadata=None)
    return file.getvalue()


def save_raw(path, color):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(dng(flat := np.full((48, 64, 3), color, np.uint8), flat))
    return Path(path)
