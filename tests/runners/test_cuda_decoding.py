"""From files to tensors on the cuda device, against the CPU's decoder."""

import io
import os
import threading

import numpy as np
import pytest
from common import (
    DATA,
    MEAN,
    PHOTOS,
    STD,
    cat,
    either_set,
    encoded,
    whole_set,
)
from cuda_support import CPU, EXACTLY, jpeg, pixel_model, tensors, turned
from hypothesis import given
from hypothesis import strategies as st
from jpeg_codings import SAMPLINGS, coded_data, codings, sampled
from PIL import Image

import infer_cli as ic
from infer_cli.sources.jpeg_header import read_header

torch = pytest.importorskip("torch")


def assert_like_the_cpus(got, expected):
    for number, (ours, theirs) in enumerate(zip(got, expected, strict=True)):
        if isinstance(ours, str) or isinstance(theirs, str):
            assert (number, str(ours)) == (number, str(theirs))
        else:
            assert np.abs(ours - theirs).mean() < 1, number


@pytest.mark.parametrize(
    "name",
    ["linear", "cubic", *(f"pillow-{n}" for n in ("bilinear", "bicubic", "lanczos", "hamming"))],
)
def test_the_kernel_follows_the_filter_and_the_orientation(gpu, tmp_path, name):
    steps = [f'op="resize"\nsize=51\nfilter="{name}"', 'op="center_crop"\nsize=[40,48]']
    files = [*map(turned, range(1, 9)), jpeg(cat((20, 33))), jpeg(cat((190, 51)).convert("L"))]
    model = pixel_model(tmp_path, steps)
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert on_cpu == 0
    errors = np.abs(np.array(got) - expected)
    assert (errors.max() <= 1, errors.mean() < 0.01) == (True, True)


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (17, 9), (48, 40), (47, 33)])
def test_every_sampling_gives_libjpegs_pixels(gpu, tmp_path, size):
    """Nothing is resized, and each pixel has a colour of its own."""
    noise = np.random.default_rng(0).integers(0, 256, (*size[::-1], 3), np.uint8)
    files = [sampled(noise, sampling) for sampling in SAMPLINGS]
    model = pixel_model(tmp_path, [f'op="resize"\nsize={list(size[::-1])}'], size[::-1])
    got, on_cpu = tensors(model, files, EXACTLY)
    expected = [np.asarray(Image.open(io.BytesIO(data)).convert("RGB")) for data in files]
    assert on_cpu == 0
    np.testing.assert_array_equal(got, np.transpose(expected, (0, 3, 1, 2)).reshape(len(files), -1))


@pytest.mark.parametrize("side", [45, 91, 171, 331], ids=["1", "1/2", "1/4", "1/8"])
def test_a_crop_at_reduced_scale_is_the_cpus(gpu, tmp_path, side):
    """The crop leaves out blocks on all four sides, and the scale does not divide the size."""
    picture = np.asarray(cat((side * 3 // 2, side)))
    files = [
        sampled(picture, sampling, orientation)
        for sampling in SAMPLINGS
        for orientation in range(1, 9)
    ]
    steps = ['op="resize"\nsize=20\nfilter="pillow-bicubic"', 'op="center_crop"\nsize=[9,11]']
    model = pixel_model(tmp_path, steps, (9, 11))
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    errors = np.abs(np.array(got) - expected)
    assert (on_cpu, errors.max() <= 1, errors.mean() < 0.005) == (0, True, True)


def test_photographs_are_decoded_on_the_card_and_as_on_the_cpu(gpu, tmp_path):
    paths = [*sorted(whole_set("imagenet/images").iterdir()), *whole_set("camera").glob("*.jpg")]
    files = [path.read_bytes() for path in paths[:: 1 if gpu == "card" else 7]]
    steps = ['op="resize"\nsize=51\nfilter="pillow-bicubic"', 'op="center_crop"\nsize=[40,48]']
    model = pixel_model(tmp_path, steps)
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert (on_cpu, np.abs(np.array(got) - expected).mean(1).max() < 0.5) == (0, True)


def test_many_files_of_other_kinds_go_to_worker_processes(gpu, tmp_path):
    files = [encoded(Image.new("RGB", (9, 9), (n, 0, 255 - n))) for n in range(250)]
    model = pixel_model(tmp_path, ['op="resize"\nsize=[2,2]'], (2, 2))
    got, in_this_process = tensors(model, [*files, b"no picture"], EXACTLY, batch_size=50)
    assert ([values[0] for values in got[:-1]], got[-1]) == (list(range(250)), "not_an_image")
    assert in_this_process == 150


@pytest.mark.parametrize(
    "kind, channels_last", [("float", True), ("uint8", True), ("float16", False)]
)
def test_types_layouts_and_colour_orders(gpu, tmp_path, kind, channels_last):
    steps = ['op="resize"\nsize=[40,48]', 'op="convert_color"\nto="bgr"']
    steps += [f'op="normalize"\nmean={MEAN}\nstd={STD}'] * (kind != "uint8")
    model = pixel_model(tmp_path, steps, kind=kind, channels_last=channels_last)
    files = [turned(1), encoded(cat((30, 30)))]
    (got, on_cpu), (expected, _) = (tensors(model, files, c) for c in (ic.Context("cuda"), CPU))
    assert on_cpu == 1
    np.testing.assert_allclose(got, expected, atol=1 if kind == "uint8" else 0.02)


@pytest.mark.parametrize("which", ["selection", "whole"])
def test_every_kind_of_file_comes_out_as_on_the_cpu(gpu, tmp_path, which):
    files = [
        path.read_bytes()
        for path in sorted(either_set(which, "images").iterdir())
        if path.is_file()
    ]
    whole = turned(1)
    files += [
        whole[:700],
        whole[:-200],
        whole[:200] + b"\xff\xd9",
    ]
    files += [whole.replace(b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\xff\xff")]
    model = pixel_model(tmp_path, ['op="resize"\nsize=[40,48]\nfilter="pillow-bicubic"'])
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert 0 < on_cpu < len(files)
    assert_like_the_cpus(got, expected)


def test_files_from_disk_keep_their_order_and_their_errors(gpu, here):
    """Enough of them for the reading process, and more bytes than it has room for at once."""
    os.mkfifo("pipe.jpg")
    threading.Thread(target=(here / "pipe.jpg").write_bytes, args=[turned(3)], daemon=True).start()
    for number in range(5):  # Comments make these 14 MB each.
        filler = (b"\xff\xfe\xff\xff" + bytes(65533)) * 215
        (here / f"{number}.jpg").write_bytes(b"\xff\xd8" + filler + turned(number + 1)[2:])
    paths = [*sorted(here.glob("?.jpg")), "missing.jpg", "nul\0.jpg", DATA / "images", PHOTOS]
    model = pixel_model(here, ['op="resize"\nsize=[40,48]'])
    more = {"scores": "raw", "batch_size": 16}
    piped, *got = ic.classify(["pipe.jpg", *paths], model, context=EXACTLY, **more)
    expected = list(ic.classify(paths, model, context=CPU, **more))
    assert [(r.path, r.error) for r in got] == [(r.path, r.error) for r in expected]
    assert [r.score or 0 for r in got] == pytest.approx([r.score or 0 for r in expected], abs=4)
    assert piped.top == got[2].top


def test_a_colour_profile_is_applied_on_the_card(gpu, tmp_path):
    profile = Image.open(DATA / "images/jpeg_icc_display_p3.jpg").info["icc_profile"]
    files = [turned(1, icc_profile=profile), turned(1)]
    model = pixel_model(tmp_path, ['op="resize"\nsize=[40,48]\nfilter="pillow-bicubic"'])
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert on_cpu == 0
    assert np.abs(got[0] - expected[0]).mean() < 0.5 < 2 < np.abs(expected[0] - expected[1]).mean()


@pytest.mark.parametrize(
    "steps, choices",
    [
        (['op="resize"\nsize=[40,48]'], {"exact": True}),
        (['op="resize"\nsize=[40,48]\nfilter="nearest"'], {}),
        (['op="resize"\nsize=30', 'op="center_crop"\nsize=[40,48]'], {}),
        (['op="resize"\nsize=[40,48]'], {"max_pixels": 100}),
        (['op="resize"\nsize=[40,48]'], {"max_bytes": 100}),
    ],
)
def test_what_the_kernel_cannot_do_is_done_on_the_cpu(gpu, tmp_path, steps, choices):
    model = pixel_model(tmp_path, steps)
    (got, on_cpu), (expected, _) = (
        tensors(model, [turned(6)], c, **choices) for c in (EXACTLY, CPU)
    )
    assert (on_cpu, np.array_equal(got, expected)) == (1, True)


def test_headers_agree_with_pillow():
    paths = [*whole_set("images").glob("*.*"), *whole_set("images_public").rglob("*.jp*g")]
    taken = 0
    for data in (path.read_bytes() for path in [*paths, *whole_set("imagenet/images").iterdir()]):
        if header := read_header(data):
            picture, taken = Image.open(io.BytesIO(data)), taken + 1
            assert (header.width, header.height, header.grey) == (
                *picture.size,
                picture.mode == "L",
            )
            assert header.profile == picture.info.get("icc_profile")
            assert header.orientation == (picture.getexif().get(274) or 1)
            assert picture.mode in ("L", "RGB")
    assert taken > 500


@given(st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4))
def test_a_damaged_header_is_read_or_declined(changes):
    data = bytearray(turned(6, icc_profile=b"x" * 40))
    for place, value in changes:
        data[place] = value
    header = read_header(bytes(data))
    assert header is None or (0 < header.width <= 16384 and 1 <= header.orientation <= 8)


def test_damaged_jpegs_come_out_as_on_the_cpu(gpu, tmp_path):
    random, files = np.random.default_rng(0), []
    for data in codings(cat((200, 150))):
        half, at = len(data) // 2, int(random.choice(coded_data(data)))
        files += [data[:half] + b"\xff\xd9", data[:-2], data[:half] + data[half + 99 :]]
        files += [data[:at] + fill + data[at + len(fill) :] for fill in (b"A", bytes(64))]
        files += [data + b"a phone's own data"]
    model = pixel_model(tmp_path, ['op="resize"\nsize=[40,48]\nfilter="pillow-bicubic"'])
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert len(files) / 3 <= on_cpu <= len(files) * 5 / 6
    assert sum(isinstance(x, str) and x == "truncated" for x in got) >= len(files) / 6
    assert_like_the_cpus(got, expected)
