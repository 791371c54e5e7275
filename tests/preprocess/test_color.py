"""CMYK, deep samples, transparency and colour profiles."""

import imagecodecs
import numpy as np
import pytest
from common import DATA, cat, encoded
from decode_support import FAST, IMAGES, distance, png, tiff
from PIL import Image

from infer_cli.preprocess import Decode


def test_cmyk():
    data = encoded(cat().convert("CMYK"), "JPEG", quality=98)
    assert distance(Decode()(data), cat()) < 1.5
    np.testing.assert_array_equal(
        Decode(cmyk="round")(data := (DATA / "vision/decode/cmyk.jpg").read_bytes()),
        Image.open(DATA / "vision/decode/cmyk.jpg").convert("RGB"),
    )


RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16)


@pytest.mark.parametrize(
    "save",
    [
        lambda _: encoded(RAMP * 257),
        lambda _: encoded(RAMP * 257, "PPM"),
        lambda _: encoded(RAMP.astype(np.int32) * 257, "TIFF"),
        lambda at: tiff(RAMP * 257, at, byteorder=">"),
        lambda at: tiff(65535 - RAMP * 257, at, photometric="miniswhite"),
        lambda at: tiff(RAMP.astype(np.uint32) << 24, at),
        lambda at: tiff((RAMP * 128).astype(np.int16), at),
        lambda at: tiff(RAMP / 255, at),
        lambda at: tiff(np.stack([RAMP / 255] * 3).astype("f2"), at, photometric="rgb"),
        lambda _: imagecodecs.jpegxl_encode(RAMP * 257, lossless=True),
    ],
)
def test_deep_grey_is_scaled(save, tmp_path):
    np.testing.assert_array_equal(Decode()(save(tmp_path)), np.dstack([RAMP] * 3))


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("format", ["png", "tiff"])
def test_transparency_at_16_bits(channels, format, tmp_path):
    samples = np.dstack([np.full_like(RAMP, 100)] * (channels - 1) + [RAMP]) * 257
    kind = {"photometric": "rgb" if channels == 4 else "minisblack", "extrasamples": [2]}
    data = imagecodecs.png_encode(samples) if format == "png" else tiff(samples, tmp_path, **kind)
    alpha = RAMP[:, :, None] / 255
    for background in ((255, 255, 255), (0, 128, 255)):
        expected = 100 * alpha + np.array(background) * (1 - alpha)
        assert np.abs(Decode(background=background)(data) - expected).max() <= 1
    assert (Decode(exact=True)(data) == 100).all()


@pytest.mark.parametrize(
    "depth, color, row, key, other",
    [
        (2, 0, b"\x60", b"\0\1", 170),
        (4, 0, b"\x12", b"\0\1", 34),
        (16, 0, b"\x10\x20\x30\x40", b"\x10\x20", 0x30),
        (16, 2, b"\x10\x20" * 3 + b"\x30\x40" * 3, b"\x10\x20" * 3, 0x30),
    ],
)
def test_a_transparent_colour_at_any_depth(depth, color, row, key, other):
    data = png(2, 1, depth, color, b"\0" + row, (b"tRNS", key))
    assert Decode()(data).tolist() == [[[255] * 3, [other] * 3]]


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_unusable_profiles_and_exif_are_ignored(mode):
    profile = Image.open(IMAGES / "jpeg_icc_display_p3.jpg").info["icc_profile"]
    picture = cat((200, 150)).convert(mode)
    plain = encoded(picture, "JPEG")
    for extra in (
        {"icc_profile": profile if mode == "L" else profile[:150]},
        {"icc_profile": b"junk" * 99},
        {"exif": b"Exif\0\0II*\0\xff\xff\xff\x7f"},
        {"exif": b"Exif\0\0junk"},
    ):
        for decode in (Decode(), FAST):
            np.testing.assert_array_equal(decode(encoded(picture, "JPEG", **extra)), decode(plain))
