"""`infer_cli.Classifier`"""

import inspect
import io
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from common import (
    BLUE,
    DATA,
    GREEN,
    PHOTOS,
    RED,
    cat,
    color_model,
    either_set,
    encoded,
    named_color_model,
    records,
    save_color,
)
from PIL import Image

import infer_cli as ic
from infer_cli.devices.cpu import Cpu
from infer_cli.devices.runtime import OrtSession

RESNET = DATA / "mindir/ms2.10_resnet.mindir"


@pytest.fixture
def colors(tmp_path):
    with ic.Classifier(named_color_model(tmp_path), top_k=3) as classifier:
        yield classifier


@pytest.fixture
def sessions(monkeypatch):
    """Every model that the CPU has prepared and not yet closed."""
    alive, prepare, close = [], Cpu.prepare, OrtSession.close
    monkeypatch.setattr(Cpu, "prepare", lambda *a: alive.append(prepare(*a)) or alive[-1])
    monkeypatch.setattr(OrtSession, "close", lambda self: (alive.remove(self), close(self)))
    return alive


def test_it_takes_the_keywords_of_classify():
    _, *keywords = inspect.signature(ic.classify).parameters.values()
    ours = inspect.signature(ic.Classifier).parameters.values()
    assert [(p.name, p.kind, p.default) for p in ours] == [
        (p.name, p.kind, p.default) for p in keywords
    ]


def test_every_form_of_a_photograph_gets_the_commands_answer():
    path = PHOTOS / "espresso.jpg"
    (record,) = records(path, "-m", "resnet18", "-k", "3")
    with ic.Classifier("resnet18", top_k=3) as classifier:
        decoded = Image.open(path).convert("RGB")
        forms = [path, str(path), path.read_bytes(), Image.open(path), decoded, np.array(decoded)]
        results = [*map(classifier, forms), *classifier.stream(forms)]
        assert (len(classifier.labels), classifier.labels[967]) == (1000, "espresso")
        assert "pillow-bicubic" in classifier.recipe.to_toml()
    names = [str(path), str(path), "<bytes>", "<image>", "<image>", "<array>"]
    assert [result.path for result in results] == names * 2
    for result in results:
        assert [p.index for p in result.top] == [p["index"] for p in record["top"]]
        assert result.score == pytest.approx(record["score"], abs=1e-5)


@pytest.mark.parametrize("which", ["selection", "whole"])
@pytest.mark.parametrize("loaded", [False, True])
def test_a_pil_image_is_turned_and_coloured_as_its_file_is(which, loaded):
    compared = 0
    with ic.Classifier(RESNET, top_k=10, scores="raw") as classifier, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for expected in classifier.stream(either_set(which, "images")):
            try:
                image = Image.open(expected.path)
                if loaded:
                    image.load()
                else:
                    Image.open(expected.path).load()
            except OSError:  # Pillow cannot read all that we can.
                continue
            if not expected.error:
                compared += 1
                got = classifier(image)
                assert sorted(got.top) == [
                    pytest.approx(p, abs=1e-5) for p in sorted(expected.top)
                ], expected.path
    assert compared > 15


def test_a_large_jpeg_that_is_only_opened_is_decoded_as_by_its_path():
    data = encoded(cat((1600, 1200)), "JPEG")
    with ic.Classifier("resnet18") as classifier:
        assert classifier(Image.open(io.BytesIO(data))).top == classifier(data).top


@pytest.mark.parametrize("mode", "1 L LA P PA RGBA RGBX CMYK YCbCr HSV I I;16 F".split())
def test_every_mode_of_pillow(colors, mode):
    image = Image.new("L" if mode in ("I", "I;16", "F") else "RGB", (9, 9), "blue").convert(mode)
    result = colors(image)
    assert result.error is None
    assert result.label == "blue" or mode[0] in "1LIF"


def test_arrays_of_any_strides_and_channels(colors):
    bgr = np.full((20, 30, 3), RED, np.uint8)
    assert colors(bgr[::2, ::-1, ::-1]).label == "blue"
    grey = np.full((9, 9), 200, np.uint8)
    assert colors(grey).top == colors(grey[:, :, None]).top == colors(np.dstack([grey] * 3)).top
    transparent = np.zeros((9, 9, 4), np.uint8)
    assert colors(transparent).top == colors(np.full((9, 9, 3), 255, np.uint8)).top
    stack = np.stack([np.full((9, 9, 3), color, np.uint8) for color in (RED, GREEN, BLUE)])
    assert [result.index for result in colors.stream(stack)] == [0, 1, 2]
    assert [result.index for result in colors.stream(stack[1])] == [1]


def closed_image():
    with Image.open(PHOTOS / "cat.jpg") as image:
        return image


@pytest.mark.parametrize(
    "make, kind",
    [
        (lambda: "nowhere.png", "not_found"),
        (lambda: PHOTOS, "unreadable"),
        (lambda: b"", "empty"),
        (lambda: b"photo.jpg", "not_an_image"),
        (lambda: encoded(cat(), "JPEG")[:3000], "truncated"),
        (lambda: Image.open(io.BytesIO(encoded(cat())[:3000])), "truncated"),
        (lambda: Image.new("RGB", (0, 0)), "empty"),
        (closed_image, "damaged"),
        (lambda: np.zeros((9, 9, 3), np.float32), "not_an_image"),
        (lambda: np.zeros((3, 9, 9), np.uint8), "not_an_image"),
        (lambda: np.zeros(9, np.uint8), "not_an_image"),
        (lambda: np.zeros((0, 9, 3), np.uint8), "empty"),
    ],
)
def test_a_bad_image_gives_a_failed_result(colors, make, kind):
    result = colors(make())
    assert (result.error_kind, result.top, bool(result.error)) == (kind, (), True)


def test_what_is_no_image_at_all_is_an_error(colors):
    with pytest.raises(ic.Error, match="a PIL image or an array, not NoneType"):
        colors(None)


def test_the_limits_apply_in_memory_too(tmp_path):
    classifier = ic.Classifier(named_color_model(tmp_path), max_pixels=80)
    assert classifier(np.zeros((9, 9, 3), np.uint8)).error_kind == "too_large"


def test_a_stream_may_reuse_its_buffer_and_close_its_images(colors, here):
    def frames():
        buffer = np.empty((9, 9, 3), np.uint8)
        for color in (RED, GREEN, BLUE):
            buffer[:] = color
            yield buffer
            with Image.open(save_color("a.png", color)) as image:
                yield image

    assert [result.index for result in colors.stream(frames())] == [0, 0, 1, 1, 2, 2]


def test_a_stream_of_large_frames_is_not_read_far_ahead(colors, monkeypatch):
    monkeypatch.setattr("infer_cli.sources.finder._MOST_BYTES_HELD", 10 * 4 * 100 * 100)
    taken = []
    frames = (taken.append(n) or np.zeros((100, 100, 3), np.uint8) for n in range(1000))
    next(colors.stream(frames))
    assert len(taken) == 11


def test_the_callers_image_is_left_as_it_was(colors):
    image = cat().convert("P")
    before = image.tobytes(), dict(image.info)
    assert colors(image) == colors(image)
    assert (image.tobytes(), image.info) == before


def test_threads_share_one_classifier():
    pictures = [np.asarray(cat((60, 50)).rotate(angle)) for angle in range(0, 360, 15)]
    with ic.Classifier(RESNET, top_k=3) as classifier, ThreadPoolExecutor(6) as pool:
        expected = [*map(classifier, pictures)]
        streams = [pool.submit(list, classifier.stream(pictures)) for _ in range(2)]
        assert list(pool.map(classifier, pictures * 3)) == expected * 3
        assert [stream.result() for stream in streams] == [expected] * 2


def test_the_model_is_loaded_once_and_freed_on_leaving(tmp_path, sessions, caplog):
    model, image = color_model(tmp_path / "m.onnx"), save_color(tmp_path / "a.png")
    with ic.Classifier(model, context=ic.Context("cpu", threads=2)) as classifier:
        os.unlink(model)
        assert {classifier(image).index, *(r.index for r in classifier.stream([image] * 999))} == {
            0
        }
        assert (len(sessions), classifier.labels) == (1, ("0", "1", "2"))
    assert sessions == []
    assert caplog.text.count("the recipe is a guess") == 1
    for use in (classifier, classifier.stream):
        with pytest.raises(ic.DeviceError, match="closed"):
            use(image)


def test_a_long_stream_gets_a_thread_for_each_image(tmp_path, sessions):
    model, image = color_model(tmp_path / "m.onnx", "1,3,224,224"), save_color(tmp_path / "a.png")
    with ic.Classifier(model, context=ic.Context("cpu", threads=2)) as classifier:
        one = classifier(image)
        assert (list(classifier.stream([image])), len(sessions)) == ([one], 1)
        for _ in range(2):
            assert (list(classifier.stream([image] * 40)), len(sessions)) == ([one] * 40, 2)
    assert sessions == []
    with ic.Classifier(model, context=ic.Context("cpu", threads=2)) as classifier:
        os.unlink(model)
        assert list(classifier.stream([image] * 40)) == [one] * 40


@pytest.mark.parametrize("taken", [0, 1, 999])
def test_classify_frees_its_device(tmp_path, sessions, taken):
    results = ic.classify([save_color(tmp_path / "a.png")] * 999, named_color_model(tmp_path))
    assert len([next(results) for _ in range(taken)]) == taken
    assert len(sessions) == 1
    results.close()
    assert sessions == []


def test_mistakes_are_raised_by_the_constructor(tmp_path):
    with pytest.raises(ic.ModelError, match="no model named"):
        ic.Classifier("nothing.onnx")
    with pytest.raises(ic.DeviceError, match="ascend is unavailable"):
        ic.Classifier(named_color_model(tmp_path), context=ic.Context("ascend"))


def test_images_in_memory_run_on_the_gpu_too(gpu, tmp_path):
    data = encoded(Image.new("RGB", (16, 16), GREEN), "JPEG")
    images = [data, Image.new("RGB", (9, 9), BLUE), np.full((9, 9, 3), RED, np.uint8), b""]
    with ic.Classifier(named_color_model(tmp_path), context=ic.Context("cuda")) as classifier:
        assert [result.index for result in classifier.stream(images)] == [1, 2, 0, None]
