"""The SIMD resize, against Pillow."""

import io
import sys

import numpy as np
import pytest
from common import cat, encoded
from PIL import Image

from infer_cli.preprocess import CenterCrop, Decode, Execute, Resize


@pytest.mark.parametrize("name", ["bilinear", "bicubic", "lanczos"])
@pytest.mark.parametrize("size", [(451, 300), (97, 333), (20, 9), (40, 40), (1, 1), (900, 3)])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_it_is_all_but_pillows(name, size, mode):
    picture = cat(size).convert(mode)
    resize, crop = Resize(40, f"pillow-{name}", "torchvision"), CenterCrop(32)
    got = Execute([Decode(), resize, crop], shortcuts=True, simd=True)(encoded(picture))
    resized = picture.resize(resize.output_size(size[::-1])[::-1], Image.Resampling[name.upper()])
    difference = np.abs(got.astype(int) - crop(np.asarray(resized.convert("RGB"))))
    assert difference.max() <= 2 and difference.mean() < 0.25


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_turned_jpeg_at_reduced_scale(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    cat((1003, 701)).save(file := io.BytesIO(), "JPEG", exif=exif)
    steps = [Decode(), Resize((40, 40), "pillow-bicubic")]
    got, usual = (Execute(steps, shortcuts=True, simd=s)(file.getvalue()) for s in (True, False))
    assert np.abs(got.astype(int) - usual).max() <= 2


def test_exact_turns_it_off():
    steps = [Decode(exact=True), Resize((99, 99), "pillow-bicubic")]
    got = Execute(steps, shortcuts=True, simd=True)(encoded(cat()))
    np.testing.assert_array_equal(got, cat().resize((99, 99), Image.Resampling.BICUBIC))


def test_without_the_library_pillow_resizes(monkeypatch):
    monkeypatch.setitem(sys.modules, "cykooz_resizer", None)
    chain = Execute([Decode(), Resize((299, 299), "pillow-bicubic")], shortcuts=True, simd=True)
    assert not chain.uses_simd
    expected = cat().resize((299, 299), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(chain(encoded(cat())), expected)
