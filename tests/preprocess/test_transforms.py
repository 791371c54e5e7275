"""The transforms in geometry.py and values.py, against MindSpore, NumPy and Pillow."""

import json

import numpy as np
import pytest
from common import DATA, MEAN, STD, cat, either_set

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
)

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
