"""The transforms against MindSpore's and OpenCV's outputs, and fused against step by step."""

import json

import numpy as np
import pytest
from common import DATA, MEAN, STD, cat, either_set, encoded
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import infer_cli as ic
from infer_cli.preprocess import (
    HWC2CHW,
    CenterCrop,
    ConvertColor,
    Crop,
    Decode,
    Execute,
    Normalize,
    Pad,
    Rescale,
    Resize,
    TypeCast,
)
from infer_cli.preprocess.builtin import builtin

MODES = {"DEFAULT": "linear", "LINEAR": "linear", "NEAREST": "nearest", "AREA": "area"}
MODES |= {"BICUBIC": "cubic", "PILCUBIC": "pillow-bicubic"}


def size_of(text):
    return tuple(map(int, text.split("x")))


def golden_steps(step, arguments, rounding):
    match step, arguments:
        case "resize", [size, mode]:
            return [Resize(size_of(size), MODES[mode], rounding)]
        case "center_crop", [size]:
            return [CenterCrop(size_of(size))]
        case "chain", [side, crop]:
            resize = Resize(int(side), rounding=rounding)
            return [resize, Normalize(MEAN, STD), CenterCrop(int(crop)), HWC2CHW()]
    alone = {"normalize": Normalize(MEAN, STD), "rescale": Rescale(1 / 255, -0.5)}
    return [] if step == "decode" else [alone.get(step, HWC2CHW())]


@pytest.mark.parametrize("which", ["selection", "whole"])
@pytest.mark.parametrize("release", ["2.10", "1.3"])
def test_mindspores_pixels(which, release):
    folder = either_set(which, "vision")
    golden = np.load(folder / f"golden_ms{release}.npz")
    assert len(golden) > 10
    for key, expected in golden.items():
        name, step, *arguments = key.split("|")
        steps = golden_steps(step, arguments, "mindspore-1.3" if release == "1.3" else "mindspore")
        got = Execute([Decode(exact=True), *steps], shortcuts=True)((folder / name).read_bytes())
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), key
        error = np.abs(got.astype(float) - expected)
        allowed = 1 if key.endswith("BICUBIC") else 5e-7 if release == "1.3" else 0
        # Here alone, MindSpore's port of Pillow's filter strays from Pillow.
        assert error.max() <= (14 if key == "portrait.png|resize|29x47|PILCUBIC" else allowed), key


@pytest.mark.parametrize("name, column", [("mindspore", "ms2.10"), ("mindspore-1.3", "ms1.3")])
def test_mindspores_sizes(name, column):
    for h, w, size, *expected in json.loads((DATA / "vision/resize_sizes.json").read_text())[
        column
    ]:
        resized = Resize(size, "nearest", name)(np.zeros((h, w, 1), np.uint8))
        assert list(resized.shape[:2]) == expected


def test_the_mindspore_recipe_is_the_samples_chain():
    assert builtin("mindspore", (224, 224)).steps == (
        Resize(256),
        Normalize(MEAN, STD),
        CenterCrop((224, 224)),
    )


def test_opencvs_filters():
    arrays = np.load(DATA / "preprocessing.npz")
    keys = [key for key in arrays if key.startswith("opencv|")]
    assert len(keys) == 24
    for key in keys:
        _, name, height, width = key.split("|")
        got = Resize((int(height), int(width)), name)(arrays["picture_2"][:, :42])
        assert np.abs(got.astype(int) - arrays[key]).max() <= (name == "cubic"), key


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
    steps = [Decode(), *steps, *[HWC2CHW()] * channels_first]
    expected = data
    for step in steps:
        expected = step(expected)
    np.testing.assert_array_equal(Execute(steps)(data), expected, strict=True)


@pytest.mark.parametrize("name", ["linear", "area", "pillow-bilinear"])
def test_few_rows_of_a_large_picture_give_the_same_pixels(name):
    picture, steps = cat((900, 1200)), [Resize(20, name), CenterCrop(16)]
    expected = steps[1](steps[0](np.asarray(picture)))
    np.testing.assert_array_equal(Execute([Decode(), *steps])(encoded(picture)), expected)


def test_resizing_only_the_crop_moves_few_pixels_by_one_level():
    steps = [Decode(), Resize(235, "pillow-bicubic", "torchvision"), CenterCrop(224)]
    data = encoded(cat())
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
    data, widths, window = encoded(cat((2405, 1803)), "JPEG"), [], Resize._window

    def spy(self, picture, *rest):
        widths.append(picture.image.width)
        return window(self, picture, *rest)

    steps = [decode, Resize(short_side, filter), CenterCrop(short_side)]
    full = Execute(steps)(data)
    monkeypatch.setattr(Resize, "_window", spy)
    assert np.abs(Execute(steps, shortcuts=True)(data).astype(int) - full).mean() < 0.8
    assert widths == [decoded_width]


def test_small_transforms_against_numpy_and_pillow():
    pixels = np.asarray(cat((9, 7)))
    np.testing.assert_array_equal(ConvertColor("gray")(pixels)[:, :, 0], cat((9, 7)).convert("L"))
    np.testing.assert_array_equal(ConvertColor("rgba")(pixels), cat((9, 7)).convert("RGBA"))
    np.testing.assert_array_equal(Crop(1, 2, (3, 4))(pixels), pixels[1:4, 2:6])
    padded = np.pad(pixels, ((1, 2), (3, 4), (0, 0)), constant_values=9)
    np.testing.assert_array_equal(Pad(1, 2, 3, 4, [9])(pixels), padded)


@pytest.mark.parametrize(
    "make, complaint",
    [
        (lambda: Resize(0), "size must be from 1"),
        (lambda: Resize(2.5), "whole number"),
        (lambda: Resize((1, 2, 3)), "one number or"),
        (lambda: Resize(8, "bilinear"), "unknown filter"),
        (lambda: Normalize([0], [0]), "cannot normalize"),
        (lambda: Normalize([0, 0], [1, 1])(np.zeros((2, 2, 3))), "has 3 channel"),
        (lambda: Resize(8)(b"bytes"), "takes a height x width"),
        (lambda: Decode()("cat.jpg"), "takes a file's bytes"),
        (lambda: Execute([HWC2CHW]), "not a transform"),
        (lambda: Crop(1, 1, 4)(np.zeros((4, 4, 3))), "crop needs 5 x 5"),
    ],
)
def test_mistakes_are_named(make, complaint):
    with pytest.raises(ic.Error, match=complaint):
        make()
