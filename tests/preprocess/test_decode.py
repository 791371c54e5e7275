"""Decode gives what a viewer shows, or says why it cannot."""

import json
import subprocess
import sys

import numpy as np
import pytest
from common import cat, color_model, either_set, encoded, peak_megabytes, records, whole_set
from decode_support import FAST, IMAGES, distance, failure, png, tiff
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import infer_cli as ic
from infer_cli.preprocess import Decode


def exif(orientation):
    block = Image.Exif()
    block[274] = orientation
    return block


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_every_ordinary_way_to_save_a_picture(which):
    folder = either_set(which, "images")
    expected = json.loads((folder / "expected.json").read_text())
    assert len(expected) > 20
    for name, entry in expected.items():
        data = (folder / name).read_bytes()
        if "error" in entry:
            assert entry["error"].partition(",")[0] in str(failure(data)), name
        elif "reference" in entry:
            reference = np.asarray(Image.open(folder / entry["reference"]).convert("RGB"))
            assert distance(Decode()(data), reference) <= entry["max_mean_abs_error"], name
            assert distance(FAST(data), FAST(encoded(reference))) <= 1 + entry["max_mean_abs_error"]


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_a_walk_of_those_files(which, tmp_path):
    folder = either_set(which, "images")
    expected = json.loads((folder / "expected.json").read_text())
    found = records(folder, "-m", color_model(tmp_path / "m.onnx"), code=1)
    outcomes = {r["path"].removeprefix(f"{folder}/"): "error" in r for r in found}
    wanted = {name: "error" in entry for name, entry in expected.items() if "skip" not in entry}
    for unmarked in ("no_extension", "drawing.svg"):  # Only tried when named.
        wanted.pop(unmarked, None)
    assert {name: bad for name, bad in outcomes.items() if "/" not in name} == wanted


def test_other_peoples_files_open():
    paths = [p for p in whole_set("images_public").glob("*/*") if p.suffix != ".txt"]
    assert len(paths) > 150
    for path in paths:
        assert Decode()(path.read_bytes()).shape[2] == 3, path
        assert FAST(path.read_bytes()).shape == (20, 20, 3), path


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_unless_exact(format, orientation):
    stored = Decode()(encoded(cat((30, 20)), format))
    data = encoded(cat((30, 20)), format, exif=exif(orientation))
    shown = Image.fromarray(stored)
    shown.getexif()[274] = orientation
    np.testing.assert_array_equal(Decode()(data), ImageOps.exif_transpose(shown))
    np.testing.assert_array_equal(Decode(exact=True)(data), stored)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["cmyk", "profile", "grey"])
def test_combinations_on_the_fast_path(kind, orientation):
    picture, profile = cat((803, 601)), None
    if kind == "profile":
        profile = Image.open(IMAGES / "jpeg_icc_display_p3.jpg").info["icc_profile"]
    picture = picture.convert({"cmyk": "CMYK", "grey": "L"}.get(kind, "RGB"))
    data = encoded(picture, "JPEG", exif=exif(orientation), icc_profile=profile, quality=95)
    assert distance(FAST(data), FAST(encoded(Decode()(data)))) < 0.9


FORMATS = ["PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "JPEG2000", "PPM", "QOI", "JPEG", "ICO"]


@pytest.mark.parametrize("format", [*FORMATS, "heic", "jxl", "float"])
def test_no_format_is_rescued_when_cut_short(format, tmp_path):
    data = {
        "heic": lambda: (IMAGES / "heic_orientation_6.heic").read_bytes(),
        "jxl": lambda: (IMAGES / "jxl_lossy.jxl").read_bytes(),
        "float": lambda: tiff(np.asarray(cat((90, 60)), "f4") / 255, tmp_path, photometric="rgb"),
    }.get(format, lambda: encoded(cat((90, 60)), format))()
    assert Decode()(data).std() > 10
    for share in (0.5, 0.9):
        assert failure(data[: int(len(data) * share)]).kind in ("truncated", "damaged")


@settings(max_examples=300)
@given(st.sampled_from(FORMATS), st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255))))
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_decodes_or_gives_an_image_error(format, changes):
    data = bytearray(encoded(cat((24, 16)), format))
    for position, value in changes[:4]:
        data[position % len(data)] = value
    try:
        pixels = Decode(max_pixels=10**6)(data)
    except ic.ImageError as error:
        assert error.kind in ("truncated", "damaged", "not_an_image", "too_large", "unsupported")
    else:
        assert (pixels.dtype, pixels.shape[2]) == (np.uint8, 3)


def test_no_file_starts_another_program(monkeypatch):
    Image.init()  # Registers EPS, which runs Ghostscript.
    monkeypatch.setattr(subprocess, "Popen", lambda *a, **k: pytest.fail("a program was started"))
    assert "PostScript" in str(failure(encoded(cat((8, 8)), "EPS")))


@pytest.mark.parametrize("module", ["imagecodecs", "tifffile"])
def test_the_missing_extra_is_named(module, monkeypatch, tmp_path):
    floats = tiff(np.zeros((4, 4, 3), "f4"), tmp_path, photometric="rgb")
    monkeypatch.setitem(sys.modules, module, None)
    error = failure(floats if module == "tifffile" else (IMAGES / "jxl_lossy.jxl").read_bytes())
    assert error.kind == "unsupported"
    assert ".[formats]" in str(error)


def test_limits_are_checked_from_the_header():
    assert "20000 x 20000 pixels is over" in str(failure(png(20_000, 20_000, 8, 2, b"")))
    for data in (
        *(encoded(cat((90, 60)), f) for f in FORMATS[:-1]),
        (IMAGES / "jxl_lossy.jxl").read_bytes(),
    ):
        height, width, _ = Decode()(data).shape
        assert f"{width} x {height} pixels" in str(
            failure(data, Decode(max_pixels=height * width - 1))
        )
        assert failure(data, Decode(max_bytes=len(data) - 1)).kind == "too_large"


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.png", "wb") as file:
        file.truncate(2**30 + 1)
    model = color_model(tmp_path / "m.onnx")
    assert records(tmp_path / "huge.png", "-m", model, code=1)[0]["error_kind"] == "too_large"
    assert peak_megabytes("classify", tmp_path / "huge.png", "-m", model, code=1) < 150
