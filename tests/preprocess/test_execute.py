"""A fused chain against its steps one by one, and what shortcuts may change."""

import numpy as np
import pytest
from common import MEAN, STD, cat, encoded
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from infer_cli.preprocess import (
    HWC2CHW,
    CenterCrop,
    ConvertColor,
    Decode,
    Execute,
    Normalize,
    Pad,
    Rescale,
    Resize,
    TypeCast,
)

FILTERS = ["linear", "nearest", "cubic", "area", "pillow-bicubic", "pillow-nearest", "pillow-box"]
SIDES = st.integers(1, 40)
SIZES = SIDES | st.tuples(SIDES, SIDES)
STEPS = st.one_of(
    st.builds(Resize, SIZES, st.sampled_from(FILTERS), fit=st.sampled_from(["auto", "contain"])),
    st.builds(CenterCrop, SIZES, st.sampled_from(["floor", "torchvision"])),
    st.sampled_from(
        [Normalize([100], [50]), Rescale(0.5, 1), TypeCast("float32"), Pad(1, 0, 2, 0)]
    ),
    st.sampled_from([ConvertColor("bgr"), Normalize(MEAN, STD)]),
)


@settings(max_examples=400)
@given(SIDES, SIDES, st.sampled_from(["RGB", "L"]), st.lists(STEPS, max_size=4), st.booleans())
def test_fusing_changes_no_value(height, width, mode, steps, channels_first):
    noise = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    data = encoded(Image.fromarray(noise).convert(mode))
    steps = [Decode(), *steps, *([HWC2CHW()] if channels_first else [])]
    expected = data
    for step in steps:
        expected = step(expected)
    np.testing.assert_array_equal(Execute(steps)(data), expected, strict=True)


@pytest.mark.parametrize("name", ["linear", "area", "pillow-bilinear"])
def test_few_rows_of_a_large_picture_give_the_same_pixels(name):
    picture, steps = cat((900, 1200)), [Resize(20, name), CenterCrop(16)]
    expected = steps[1](steps[0](np.asarray(picture)))
    np.testing.assert_array_equal(Execute([Decode(), *steps])(encoded(picture)), expected)


@pytest.mark.parametrize("size", [(451, 300), (333, 500), (246, 300), (180, 240)])
def test_resizing_only_the_crop_moves_few_pixels_by_one_level(size):
    steps = [Decode(), Resize(235, "pillow-bicubic", "torchvision"), CenterCrop(224)]
    data = encoded(cat(size))
    error = np.abs(Execute(steps, shortcuts=True)(data).astype(int) - Execute(steps)(data))
    assert error.max() <= 1
    assert error.mean() < 0.01


@pytest.mark.parametrize(
    "decode, filter, short_side, decoded_width",
    [
        (Decode(), "pillow-bicubic", 100, 301),  # 1/8 leaves 226 rows, just over twice 100.
        (Decode(), "pillow-bicubic", 113, 602),
        (Decode(), "pillow-bicubic", 500, 2405),
        (Decode(), "linear", 100, 2405),
        (Decode(), "pillow-nearest", 100, 2405),
        (Decode(exact=True), "pillow-bicubic", 100, 2405),
    ],
)
def test_when_a_jpeg_is_decoded_at_reduced_scale(
    monkeypatch, decode, filter, short_side, decoded_width
):
    data, widths, region = encoded(cat((2405, 1803)), "JPEG"), [], Resize.resize_region

    def spy(self, picture, *rest):
        widths.append(picture.image.width)
        return region(self, picture, *rest)

    steps = [decode, Resize(short_side, filter), CenterCrop(short_side)]
    full = Execute(steps)(data)
    monkeypatch.setattr(Resize, "resize_region", spy)
    assert np.abs(Execute(steps, shortcuts=True)(data).astype(int) - full).mean() < 0.8
    assert widths == [decoded_width]
