"""JPEGs that lack their end marker, and JPEGs that are cut short."""

import numpy as np
import pytest
from common import encoded
from decode_support import FAST, IMAGES, failure
from PIL import Image

from infer_cli.preprocess import Decode

JPEGS = ["baseline", "progressive", "restart_markers", "arithmetic"]


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_without_its_end_marker_is_read(kind):
    data = (IMAGES / f"jpeg_{kind}.jpg").read_bytes()
    for short in (data[:-2], data[:-1]):
        np.testing.assert_array_equal(Decode()(short), Decode()(data))
        np.testing.assert_array_equal(FAST(short), FAST(data))


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_cut_anywhere_is_truncated(kind):
    data = (IMAGES / f"jpeg_{kind}.jpg").read_bytes()
    markers = [n for n in range(700, len(data) - 3) if data[n] == 0xFF and data[n + 1]]
    for end in (20, 300, len(data) // 2, len(data) - 40, *markers[-12:]):
        for decode in (Decode(), FAST):
            assert failure(data[:end], decode).kind == "truncated", end


def test_an_end_marker_after_the_cut_does_not_hide_it():
    data = (IMAGES / "jpeg_baseline.jpg").read_bytes()
    assert failure(data[: len(data) // 2] + b"\xff\xd9").kind == "truncated"
    assert (Decode()(encoded(Image.new("RGB", (40, 40), "gray"), "JPEG")) == 128).all()
