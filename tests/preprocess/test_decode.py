"""Decode gives what a viewer shows, or says why it cannot."""

import json
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from common import DATA, cat, color_model, either_set, encoded, peak_megabytes, records, whole_set
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

import infer_cli as ic
from infer_cli.preprocess import CenterCrop, Decode, Execute, Resize

IMAGES = DATA / "images"
FAST = Execute([Decode(), Resize(24, "pillow-bicubic"), CenterCrop(20)], shortcuts=True)


def distance(a, b):
    assert np.shape(a) == np.shape(b)
    return np.abs(np.asarray(a, float) - np.asarray(b)).mean()


def failure(data, decode=Decode()):  # noqa: B008
    with pytest.raises(ic.ImageError) as caught:
        decode(data)
    return caught.value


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
def test_report_7_orientation_is_applied_unless_exact(format, orientation):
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


def test_report_8_cmyk():
    data = encoded(cat().convert("CMYK"), "JPEG", quality=98)
    assert distance(Decode()(data), cat()) < 1.5
    np.testing.assert_array_equal(
        Decode(cmyk="round")(data := (DATA / "vision/decode/cmyk.jpg").read_bytes()),
        Image.open(DATA / "vision/decode/cmyk.jpg").convert("RGB"),
    )


RAMP = np.arange(256, dtype=np.uint16).reshape(16, 16)


def tiff(array, tmp_path, **settings):
    tifffile.imwrite(tmp_path / "a.tif", array, **settings)
    return (tmp_path / "a.tif").read_bytes()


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
def test_report_9_deep_grey_is_scaled(save, tmp_path):
    np.testing.assert_array_equal(Decode()(save(tmp_path)), np.dstack([RAMP] * 3))


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("format", ["png", "tiff"])
def test_report_10_transparency_at_16_bits(channels, format, tmp_path):
    samples = np.dstack([np.full_like(RAMP, 100)] * (channels - 1) + [RAMP]) * 257
    kind = {"photometric": "rgb" if channels == 4 else "minisblack", "extrasamples": [2]}
    data = imagecodecs.png_encode(samples) if format == "png" else tiff(samples, tmp_path, **kind)
    alpha = RAMP[:, :, None] / 255
    for background in ((255, 255, 255), (0, 128, 255)):
        expected = 100 * alpha + np.array(background) * (1 - alpha)
        assert np.abs(Decode(background=background)(data) - expected).max() <= 1
    assert (Decode(exact=True)(data) == 100).all()


def png(width, height, depth, color, rows, *more):
    def chunk(kind, body):
        return len(body).to_bytes(4) + kind + body + zlib.crc32(kind + body).to_bytes(4)

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, 0))
    data = chunk(b"IDAT", zlib.compress(rows, 1))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + b"".join(chunk(*c) for c in more)
        + data
        + chunk(b"IEND", b"")
    )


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


def test_a_bmp_with_unusual_masks():
    masks, pixels = (0xFF000000, 0x00000FF0, 0x001F0000), (0xFF000000, 0x801F0400)
    header = struct.pack("<2s8xIIiiHHI20x3I", b"BM", 66, 40, 1, 2, 1, 32, 3, *masks)
    data = header + struct.pack("<2I", *pixels)
    assert Decode()(data).tolist() == [[[128, 64, 255]], [[255, 0, 0]]]
    assert failure(data[:-2]).kind == "truncated"


JPEGS = ["baseline", "progressive", "restart_markers", "arithmetic"]


@pytest.mark.parametrize("kind", JPEGS)
def test_a_jpeg_without_its_end_marker_is_read(kind):
    data = (IMAGES / f"jpeg_{kind}.jpg").read_bytes()
    for short in (data[:-2], data[:-1]):
        np.testing.assert_array_equal(Decode()(short), Decode()(data))
        np.testing.assert_array_equal(FAST(short), FAST(data))


@pytest.mark.parametrize("kind", JPEGS)
def test_report_6_a_jpeg_cut_anywhere_is_truncated(kind):
    data = (IMAGES / f"jpeg_{kind}.jpg").read_bytes()
    markers = [n for n in range(700, len(data) - 3) if data[n] == 0xFF and data[n + 1]]
    for end in (20, 300, len(data) // 2, len(data) - 40, *markers[-12:]):
        for decode in (Decode(), FAST):
            assert failure(data[:end], decode).kind == "truncated", end


def test_an_end_marker_after_the_cut_does_not_hide_it():
    data = (IMAGES / "jpeg_baseline.jpg").read_bytes()
    assert failure(data[: len(data) // 2] + b"\xff\xd9").kind == "truncated"
    assert (Decode()(encoded(Image.new("RGB", (40, 40), "gray"), "JPEG")) == 128).all()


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


@pytest.mark.parametrize("recipe", ["torchvision", "mindspore"])
def test_a_200_megapixel_photo(recipe, tmp_path):
    Image.new("RGB", (16320, 12240), (20, 230, 20)).save(tmp_path / "big.jpg")
    done = records(tmp_path / "big.jpg", "-m", color_model(tmp_path / "m.onnx"), "--recipe", recipe)
    assert done[0]["index"] == 1


@pytest.mark.parametrize("more", [[], ["--exact"], ["--recipe", "mindspore"]])
def test_a_strip_costs_no_more_than_a_photo(more, tmp_path):
    model = color_model(tmp_path / "m.onnx", "N,3,224,224")
    (tmp_path / "strips").mkdir()
    for name, size in (("strips/a.png", (1, 50_000)), ("strips/b.png", (50_000, 1))):
        cat(size).save(tmp_path / name)
    cat((2000, 1500)).save(tmp_path / "photo.bmp")
    photo, strips = (
        peak_megabytes("classify", tmp_path / name, "-m", model, *more)
        for name in ("photo.bmp", "strips")
    )
    assert strips <= photo + 5


def test_huge_pngs_stay_within_the_budget_however_many_threads(tmp_path):
    side = 6000  # Sixteen at once would take over 4 GiB.
    data = png(side, side, 8, 6, (b"\0" + b"\x80" * 4 * side) * side)
    for number in range(16):
        (tmp_path / f"{number}.png").write_bytes(data)
    model = color_model(tmp_path / "m.onnx", "1,3,8,8")
    assert peak_megabytes("classify", tmp_path, "-m", model, "--threads", "16") < 1024 + 150
