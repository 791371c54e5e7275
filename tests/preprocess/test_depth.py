"""Samples of more than 8 bits: the declared range, the recipe's, and the note when neither is."""

import io
import sys

import imagecodecs
import numpy as np
import pytest
from decode_support import failure, png, tiff
from PIL import Image

import infer_cli as ic
from infer_cli.preprocess import Decode
from infer_cli.preprocess.recipe import from_toml
from infer_cli.support.notes import collecting

GREY = np.arange(256).reshape(16, 16)
PICTURES = {"grey": GREY, "colour": np.dstack([GREY, GREY.T, 255 - GREY])}


def stretched(levels, bits):
    return np.rint(levels / 255 * (2**bits - 1)).astype(np.uint16)


def as_png(samples, *chunks):
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples)
    return png(16, 16, 16, {1: 0, 2: 4, 3: 2, 4: 6}[samples[0, 0].size], rows, *chunks)


def as_pnm(samples, maxval):
    return b"P%d 16 16 %d\n" % (3 + samples.ndim, maxval) + samples.astype(">u2").tobytes()


def as_tiff(samples, at, **settings):
    return tiff(samples, at, photometric="rgb" if samples.ndim == 3 else "minisblack", **settings)


def sbit(samples, bits):
    return b"sBIT", bytes([bits] * samples[0, 0].size)


def assert_shows(pixels, levels):
    assert np.abs(pixels - np.atleast_3d(levels)).max() <= 1


DECLARED = {
    "sBIT": lambda s, bits, at: as_png(s, sbit(s, bits)),
    "sBIT, stretched": lambda s, bits, at: as_png(s << (16 - bits), sbit(s, bits)),
    "MaxSampleValue": lambda s, bits, at: as_tiff(s, at, extratags=[(281, "H", 1, 2**bits - 1)]),
    "packed TIFF": lambda s, bits, at: as_tiff(s, at, bitspersample=bits),
    "maxval": lambda s, bits, at: as_pnm(s, 2**bits - 1),
    "JPEG 2000": lambda s, bits, at: imagecodecs.jpeg2k_encode(s, bitspersample=bits),
    "JPEG XL": lambda s, bits, at: imagecodecs.jpegxl_encode(s, bitspersample=bits, lossless=True),
}
UNDECLARED = {
    "PNG": lambda s, at: as_png(s),
    "TIFF": as_tiff,
    "PNM": lambda s, at: as_pnm(s, 65535),
    "JPEG 2000": lambda s, at: imagecodecs.jpeg2k_encode(s, bitspersample=16),
    "JPEG XL": lambda s, at: imagecodecs.jpegxl_encode(s, lossless=True),
}


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("way", DECLARED)
def test_the_declared_depth_is_used(way, picture, tmp_path):
    for bits in (9, 10, 12, 14, 16):
        data = DECLARED[way](stretched(PICTURES[picture], bits), bits, tmp_path)
        with collecting() as notes:
            assert_shows(Decode()(data), PICTURES[picture])
        assert notes == []


@pytest.mark.parametrize("picture", PICTURES)
@pytest.mark.parametrize("format", UNDECLARED)
def test_unused_bits_get_one_note_and_a_setting(format, picture, tmp_path):
    levels, decode = PICTURES[picture], Decode()
    data = UNDECLARED[format](stretched(levels, 12), tmp_path)
    with collecting() as notes:
        assert_shows(Decode(max_value=4095)(data), levels)
        assert_shows(decode(UNDECLARED[format](stretched(levels, 16), tmp_path)), levels)
        assert notes == []
        for _ in range(2):
            assert_shows(decode(data), levels / 16)
    assert len(notes) == 1 and "max_value" in notes[0]


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("picture", PICTURES)
def test_alpha_is_opaque_on_either_scale(picture, opaque):
    samples = np.dstack([stretched(PICTURES[picture], 12), np.full((16, 16), opaque)])
    assert_shows(Decode()(as_png(samples, sbit(samples, 12))), PICTURES[picture])


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_tiff_with_a_plane_for_each_colour(compression, tmp_path):
    planes = stretched(PICTURES["colour"], 16).transpose(2, 0, 1)
    data = as_tiff(planes, tmp_path, planarconfig="separate", compression=compression)
    assert_shows(Decode()(data), PICTURES["colour"])


def test_the_setting_clips_covers_floats_and_spares_8_bits(tmp_path):
    assert_shows(Decode(max_value=1000)(as_png(GREY * 8)), (GREY * 8 * 0.255).clip(0, 255))
    floats = tiff(GREY.astype("f4"), tmp_path)
    assert_shows(Decode(max_value=255)(floats), GREY)
    assert_shows(Decode(max_value=4095)(tiff(GREY.astype("u1"), tmp_path)), GREY)
    with collecting() as notes:
        Decode()(floats)
    assert "clipped" in notes[0]


def test_a_pil_image_keeps_its_range(tmp_path):
    samples = stretched(GREY, 12)
    assert_shows(Decode(max_value=4095)(Image.fromarray(samples)), GREY)
    assert_shows(Decode()(Image.open(io.BytesIO(as_png(samples, sbit(samples, 12))))), GREY)
    loaded = Image.open(io.BytesIO(DECLARED["MaxSampleValue"](samples, 12, tmp_path)))
    loaded.load()
    assert_shows(Decode()(loaded), GREY)


def test_deep_colour_names_the_extra_only_if_it_has_to_be_rescaled(monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    levels = PICTURES["colour"]
    assert_shows(Decode()(as_png(stretched(levels, 16))), levels)
    assert ".[formats]" in str(failure(as_png(stretched(levels, 12)), Decode(max_value=4095)))


def test_a_recipe_has_the_key_only_when_it_is_set():
    step = '[[step]]\nop = "decode"\n'
    assert "max_value" not in from_toml(step, "a test").to_toml()
    assert from_toml(step + "max_value = 4095", "a test").to_toml().endswith("max_value = 4095\n")
    with pytest.raises(ic.Error, match="max_value must be above 0"):
        from_toml(step + "max_value = 0", "a test")
