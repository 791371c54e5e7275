"""Camera RAW files, through rawpy."""

import sys

import numpy as np
import pytest
from common import BLUE, RED, cat
from decode_support import failure
from PIL import Image, ImageOps
from raw_support import dng

from infer_cli.preprocess import Decode, Execute, Resize

PHOTO = cat((240, 160))


def seen(data, side=64, **settings):
    return Execute([Decode(**settings), Resize(side, "pillow-bilinear")], shortcuts=True)(data)


def upright(orientation):
    (picture := PHOTO.copy()).getexif()[274] = orientation
    return Resize(64, "pillow-bilinear")(np.asarray(ImageOps.exif_transpose(picture)))


def likeness(a, b):
    assert a.shape == b.shape
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


@pytest.mark.parametrize("compression", ["jpeg", None])
@pytest.mark.parametrize("preview_side, channel", [(64, 0), (63, 2)])
def test_the_preview_is_taken_if_it_is_large_enough(preview_side, channel, compression):
    preview = Image.new("RGB", (preview_side * 3 // 2, preview_side), RED)
    data = dng(Image.new("RGB", (240, 160), BLUE), preview, compression=compression)
    assert seen(data).mean((0, 1)).argmax() == channel
    assert Decode()(data).shape == (160, 240, 3)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("has_preview", [True, False])
def test_it_is_upright(orientation, has_preview):
    data = dng(PHOTO, PHOTO if has_preview else None, orientation)
    assert likeness(seen(data), upright(orientation)) > 0.97
    assert likeness(seen(data, exact=True), upright(1)) > 0.97


def test_a_preview_that_is_upright_already_is_not_turned_again():
    data = dng(PHOTO, PHOTO.transpose(Image.Transpose.ROTATE_270), 6)
    assert likeness(seen(data), upright(6)) > 0.97


def test_damage_and_limits():
    data = dng(PHOTO)
    assert "cut short or damaged" in str(failure(data[: len(data) // 2]))
    assert failure(data, Decode(max_pixels=1000)).kind == "too_large"


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rawpy", None)
    assert '".[raw]"' in str(error := failure(dng(PHOTO))) and error.kind == "not_an_image"
