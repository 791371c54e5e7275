"""From files to tensors on the cuda device, against the CPU's decoder."""

import io
import os
import re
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
from PIL import Image

import infer_cli as ic
from infer_cli.sources.jpeg_header import read_header
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

torch = pytest.importorskip("torch")


@pytest.fixture(params=["with its engines", "as if it had none"])
def any_card(request, gpu, monkeypatch):
    from infer_cli.runners.cuda import nvjpeg

    def decoder(backend, real=nvjpeg.Decoder):
        if backend == nvjpeg.HARDWARE:
            raise ic.DeviceError("nvJPEG cannot start: status 7", "unavailable")
        return real(backend)

    if "none" in request.param:
        monkeypatch.setattr(nvjpeg, "Decoder", decoder)
    return gpu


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
    assert (errors.max() <= 2, errors.mean() < 0.2) == (True, True)


def test_shared_colour_samples_are_blended_as_libjpeg_does(any_card, tmp_path):
    blocks = (
        np.random.default_rng(0).integers(80, 176, (20, 24, 3), np.uint8).repeat(2, 0).repeat(2, 1)
    )
    files = [jpeg(blocks, subsampling=2, quality=100)]
    if any_card == "card":
        files += [jpeg(blocks, subsampling=1), turned(6, subsampling=1), turned(3, subsampling=2)]
    model = pixel_model(tmp_path, ['op="resize"\nsize=[40,48]\nfilter="pillow-bilinear"'])
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert (on_cpu, np.abs(np.array(got) - expected).mean(1).max() < 0.6) == (0, True)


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
        turned(1, comment="nvJPEG refuses this"),
    ]
    files += [whole.replace(b"\xff\xc4\x00\x1f\x00\x00\x01", b"\xff\xc4\x00\x1f\x00\xff\xff")]
    model = pixel_model(tmp_path, ['op="resize"\nsize=[40,48]\nfilter="pillow-bicubic"'])
    (got, on_cpu), (expected, _) = (tensors(model, files, context) for context in (EXACTLY, CPU))
    assert 0 < on_cpu < len(files)
    assert_like_the_cpus(got, expected)


def test_files_from_disk_keep_their_order_and_their_errors(any_card, here):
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


@pytest.fixture
def whole_lengths(gpu, tmp_path):
    """What scan.cu makes of some files."""
    from infer_cli.runners.cuda import lane, nvjpeg, resizing

    spec = resolve(ModelOptions(ic.load(pixel_model(tmp_path, ['op="resize"\nsize=[40,48]']))))
    device = torch.device("cuda:0" if gpu == "card" else "cpu")
    one = lane.Lane(device, lane.JpegKernels(resizing.ResizePlan.of(spec), torch.float32, device))

    def measure(files):
        assert all(map(read_header, files))
        with one.current():
            return one.checked_lengths(nvjpeg.spans(files)).tolist()

    return measure


def codings(picture):
    """Every way to code it that the card takes."""
    return [
        jpeg(each, subsampling=sampling, **more)
        for each, sampling in [(picture.convert("L"), 0), *((picture, n) for n in range(3))]
        for more in (
            {"quality": 100},
            {"quality": 20, "optimize": True},
            {"restart_marker_blocks": 1, "quality": 50, "optimize": True},
            {"restart_marker_blocks": 7},
            {"restart_marker_rows": 2},
        )
    ]


def pictures():
    noise = np.random.default_rng(0).integers(0, 256, (211, 307, 3), np.uint8)
    return [cat((1, 1)), cat((333, 250)), Image.fromarray(noise), Image.new("RGB", (900, 700))]


def coded_data(data):
    return range(data.index(b"\x00\x3f\x00", data.index(b"\xff\xda")) + 3, len(data) - 2)


def test_whole_pictures_are_taken_whatever_follows_them(whole_lengths):
    files = [data for picture in pictures() for data in codings(picture)]
    for after in (b"", b"\xff", bytes(range(256)) * 9, turned(1)):
        assert whole_lengths([data + after for data in files]) == list(map(len, files))


def test_other_peoples_photographs_are_taken(whole_lengths):
    files = [path.read_bytes() for path in sorted(whole_set("imagenet/images").iterdir())]
    files = list(filter(read_header, files))
    assert np.count_nonzero(whole_lengths(files)) >= 0.99 * len(files) > 200


@pytest.mark.parametrize("ending", [b"", b"\xff\xd9", bytes(3000) + b"\xff\xd9"], ids=len)
def test_no_cut_picture_is_taken(whole_lengths, ending):
    for data in (data for picture in pictures() for data in codings(picture)):
        places = coded_data(data)
        markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", data)]
        cuts = {*places[:: 1 + len(places) // 9], *places[-5:], *markers[-2:]}
        assert not any(whole_lengths([data[:cut] + ending for cut in cuts]))


def test_restart_markers_must_be_in_their_places(whole_lengths):
    data = jpeg(cat((333, 250)), restart_marker_blocks=2)
    markers = [found.start() for found in re.finditer(rb"\xff[\xd0-\xd7]", data)]
    files = [data.replace(b"\xff\xdd\0\4\0\2", b"\xff\xdd\0\4\0" + n) for n in (b"\0", b"\3")]
    for at, later in list(zip(markers, markers[8:]))[::7]:
        renumbered = bytes([0xFF, data[at + 1] ^ 1])
        files += [data[:at] + put + data[at + 2 :] for put in (b"", renumbered)]
        files += [data[:at] + data[later:], data[:later] + data[at:]]
    assert not any(whole_lengths(files))


def test_damaged_jpegs_come_out_as_on_the_cpu(any_card, tmp_path):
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


def test_no_damage_to_a_header_upsets_the_kernel(whole_lengths):
    data, random, files = turned(1, restart_marker_rows=1), np.random.default_rng(0), []
    for place in random.integers(2, coded_data(data).start, 3000):
        files.append(data[:place] + bytes([random.integers(256)]) + data[place + 1 :])
    assert set(whole_lengths(list(filter(read_header, files)))) == {0, len(data)}
