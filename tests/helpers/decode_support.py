"""Making image files, and judging what the decoder makes of them."""

import struct
import zlib

import numpy as np
import pytest
import tifffile
from common import DATA

import infer_cli as ic
from infer_cli.preprocess import CenterCrop, Decode, Execute, Resize

IMAGES = DATA / "images"
FAST = Execute([Decode(), Resize(24, "pillow-bicubic"), CenterCrop(20)], shortcuts=True)


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b)).mean()


def failure(data, decode=Decode()):  # noqa: B008
    with pytest.raises(ic.ImageError) as caught:
        decode(data)
    return caught.value


def tiff(array, tmp_path, **settings):
    tifffile.imwrite(tmp_path / "a.tif", array, **settings)
    return (tmp_path / "a.tif").read_bytes()


def png(width, height, depth, color, rows, *more):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(rows, 1))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + b"".join(chunk(*c) for c in more)
        + data
        + chunk(b"IEND", b"")
    )
