"""A good JPEG gives Pillow's pixels, a harmless flaw changes nothing, and damage is refused."""

import io
import re

import imagecodecs
import numpy as np
import pytest
import simplejpeg
from common import cat, encoded
from decode_support import FAST, distance, failure
from PIL import Image, ImageFile

from infer_cli.preprocess import Decode, jpeg_strict

KINDS = {
    "baseline": {},
    "optimized": {"optimize": True, "subsampling": 0},
    "progressive": {"progressive": True},
    "restarts": {"restart_marker_rows": 1},
}
NOISE = np.random.default_rng(0).bytes(4096)


def photo(kind, mode="RGB"):
    return encoded(cat((451, 301)).convert(mode), "JPEG", quality=95, **KINDS[kind])


def insert(data, at, extra):
    return data[:at] + extra + data[at:]


def overwrite(data, at, new):
    return data[:at] + new + data[at + len(new) :]


def after_first_interval(data):
    """The position of the first marker that follows some picture data."""
    return re.compile(rb"\xff[^\0]").search(data, data.index(b"\xff\xda") + 2).start()


def odd_scan_header(data):
    """Zero the last coefficient's number, as some cameras do. A progressive file needs it."""
    return data if b"\xff\xc2" in data else overwrite(data, data.index(b"\xff\xda") + 12, b"\0")


HARMLESS = {
    "stray bytes in the header": lambda d: insert(d, d.index(b"\xff\xdb"), b"\0\1\2junk"),
    "stray bytes in the picture": lambda d: insert(d, after_first_interval(d), b"\x91" * 12),
    "padding at the end": lambda d: insert(d, -2, bytes(3000)),
    "noise at the end": lambda d: insert(d, -2, NOISE[:100].replace(b"\xff", b"")),
    "no end marker": lambda d: d[:-2],
    "padding for an end marker": lambda d: d[:-2] + bytes(500),
    "an unknown JFIF version": lambda d: overwrite(d, 11, b"\7"),
    "an odd scan header": odd_scan_header,
}
DAMAGE = {
    "zeros": lambda d: overwrite(d, len(d) // 2, bytes(4096)),
    "erased flash memory": lambda d: overwrite(d, len(d) // 2, b"\xff" * 4096),
    "another file's data": lambda d: overwrite(d, len(d) // 2, NOISE),
    "a lost part": lambda d: d[: len(d) // 2] + d[len(d) // 2 + 4096 :],
    "zeros to the end": lambda d: overwrite(d, len(d) // 2, bytes(len(d) // 2 - 8)),
}


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_pixels_are_pillows_at_every_scale(kind, mode):
    data = photo(kind, mode)
    for scale in (1, 2, 4, 8):
        expected = Image.open(io.BytesIO(data))
        expected.draft(None, (451 // scale, 301 // scale))
        got = jpeg_strict.decode(data, Image.open(io.BytesIO(data)), scale)
        np.testing.assert_array_equal(got, expected)


def test_a_good_file_is_decoded_once(monkeypatch):
    data, calls, decode = photo("baseline"), [], simplejpeg.decode_jpeg
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda self: pytest.fail("Pillow decoded it"))
    monkeypatch.setattr(
        simplejpeg, "decode_jpeg", lambda *a, **k: calls.append(1) or decode(*a, **k)
    )
    FAST(data)
    assert len(calls) == 1


@pytest.mark.parametrize("flaw", HARMLESS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_harmless_flaw_changes_nothing(kind, flaw):
    data = photo(kind)
    for decode in (Decode(), FAST):
        np.testing.assert_array_equal(decode(HARMLESS[flaw](data)), decode(data))


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", KINDS)
def test_damage_is_refused_even_after_a_harmless_flaw(kind, damage):
    data = photo(kind)
    for name, flawed in {"none": data, **{n: flaw(data) for n, flaw in HARMLESS.items()}}.items():
        assert failure(DAMAGE[damage](flawed), FAST).kind in ("damaged", "truncated"), name


@pytest.mark.parametrize("kind", KINDS)
def test_a_hole_is_called_damage(kind):
    error = failure(DAMAGE["zeros"](photo(kind)))
    assert (error.kind, str(error)[:13]) == ("damaged", "damaged JPEG:")


def test_flat_colour_that_is_coded_as_zeros_is_no_hole():
    data = encoded(Image.new("RGB", (500, 500), "white"), "JPEG", optimize=True)
    assert bytes(512) in data
    for flaw in ("stray bytes in the header", "no end marker", "an unknown JFIF version"):
        assert (Decode()(HARMLESS[flaw](data)) == 255).all()


def test_a_lossless_jpeg_is_not_reduced():
    pixels = np.asarray(cat((451, 301)).convert("L"))
    data = imagecodecs.jpeg8_encode(pixels, lossless=True)
    assert distance(FAST(data), FAST(encoded(pixels))) == 0
