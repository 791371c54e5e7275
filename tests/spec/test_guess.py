"""Models that declare no recipe: the clues in their graphs, and the families that bring none."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from common import DATA, MEAN, STD, cat, cli, color_model, encoded, records, save_color, save_model
from PIL import Image, ImageOps

import infer_cli as ic

pytestmark = pytest.mark.usefixtures("here")
FAULTS = DATA / "faults"
COLOR = np.array([200, 120, 30])
CAFFE_MEAN = np.array([103.939, 116.779, 123.68])
STANDARD = (COLOR - MEAN) / STD
POOLED = "g = GlobalAveragePool(p) y = Flatten(g)"


def planes(values):
    return np.array(values, np.float32).reshape(1, -1, 1, 1)


def tensor_for(model, picture, **options):
    with ic.Classifier(model, exact=True, **options) as classifier:
        return classifier.spec.preprocessor.sample(encoded(picture))


def test_a_graph_that_divides_by_255_is_not_given_scaled_pixels():
    folder = FAULTS / "self_scaling"
    done = cli("classify", folder, "-m", folder / "model.onnx")
    assert [line.split("\t")[2] for line in done.stdout.splitlines()] == ["dark", "bright"]
    assert "since the graph scales its input itself" in done.stderr


UNIT = {"m": planes(MEAN) / 255, "s": planes(STD) / 255}
REVERSED = {"order": np.array([2, 1, 0])}
# The first nodes of a graph, their constants, and what its first layer was trained to get.
STARTS = {
    "divided": ("p = Div(x, k)", {"k": np.float32(255)}, COLOR / 255),
    "constant node": (
        "k = Constant<value = float {127.5}>() d = Div(x, k) p = Sub(d, one)",
        {"one": np.float32(1)},
        COLOR / 127.5 - 1,
    ),
    "normalised from 0..1": ("d = Sub(x, m) p = Div(d, s)", UNIT, STANDARD),
    "scaled and normalised": (
        "u = Mul(x, k) d = Sub(u, m) p = Div(d, s)",
        UNIT | {"k": np.float32(1 / 255)},
        STANDARD,
    ),
    "by its variance": (
        "d = Sub(x, m) r = Sqrt(v) p = Div(d, r)",
        {"m": planes(MEAN), "v": planes(STD) ** 2},
        STANDARD,
    ),
    "centred from 0..1": (
        "d = Mul(x, k) p = Sub(d, one)",
        {"k": np.float32(2), "one": np.float32(1)},
        COLOR / 127.5 - 1,
    ),
    "multiplied up": ("p = Mul(x, k)", {"k": np.float32(255)}, COLOR),
    "minus the BGR mean": ("p = Sub(x, m)", {"m": planes(CAFFE_MEAN)}, COLOR[::-1] - CAFFE_MEAN),
    "minus the RGB mean": (
        "p = Sub(x, m)",
        {"m": planes(CAFFE_MEAN[::-1])},
        COLOR - CAFFE_MEAN[::-1],
    ),
    "reversed, minus the mean": (
        "r = Gather<axis = 1>(x, order) p = Sub(r, m)",
        REVERSED | {"m": planes(CAFFE_MEAN)},
        COLOR[::-1] - CAFFE_MEAN,
    ),
    "resized first": (
        'r = Resize(x, "", f) p = Div(r, k)',
        {"f": np.float32([1, 1, 2, 2]), "k": np.float32(255)},
        COLOR / 255,
    ),
    "torchvision's Inception": (
        "d = Mul(x, a) p = Add(d, b)",
        {"a": UNIT["s"] / 0.5, "b": (UNIT["m"] - 0.5) / 0.5},
        COLOR / 127.5 - 1,
    ),
    "untouched": ("p = Mul(x, one)", {"one": np.float32(1)}, STANDARD),
    "quantised from 0..255": (
        "q = QuantizeLinear(x, k) p = DequantizeLinear(q, k)",
        {"k": np.float32(1)},
        COLOR,
    ),
    "quantised from 0..1": (
        "q = QuantizeLinear(x, k) p = DequantizeLinear(q, k)",
        {"k": np.float32(1 / 255)},
        COLOR / 255,
    ),
}


@pytest.mark.parametrize("name", STARTS)
def test_the_first_layer_gets_what_it_was_trained_on(name):
    start, constants, expected = STARTS[name]
    text = f"(float[N,3,8,8] x) => (float[N,3] y) {{ {start} {POOLED} }}"
    model = save_model("m.onnx", text, **{k: np.asarray(v) for k, v in constants.items()})
    (record,) = records(
        save_color("a.png", tuple(COLOR)), "-m", model, "--scores", "raw", "-k", "3"
    )
    got = [top["score"] for top in sorted(record["top"], key=lambda top: top["index"])]
    np.testing.assert_allclose(got, expected, 1e-4, 1e-4)


def made_by(producer, path):
    model = onnx.load(path)
    model.producer_name = producer
    onnx.save(model, path)
    return path


def test_a_model_from_caffe_gets_bgr_minus_the_mean():
    model = made_by("onnx-caffe2", color_model("m.onnx"))
    tensor = tensor_for(model, Image.new("RGB", (20, 12), tuple(COLOR)))
    np.testing.assert_allclose(tensor[:, 4, 4], COLOR[::-1] - CAFFE_MEAN, 1e-5)


@pytest.mark.parametrize("width, filled", [(50, 120), (31, 75), (400, 192)])
def test_paddleocrs_direction_model_gets_a_padded_line(width, filled):
    model = made_by("PaddlePaddle", color_model("m.onnx", "N,3,H,W", classes=2))
    expected = np.zeros((3, 48, 192))
    expected[:, :, :filled] = (COLOR[::-1, None, None] / 255 - 0.5) / 0.5
    tensor = tensor_for(model, Image.new("RGB", (width, 20), tuple(COLOR)))
    np.testing.assert_allclose(tensor, expected, atol=1e-6)


def test_teachable_machine():
    folder = FAULTS / "teachable_machine"
    assert records(folder / "wide.png", "-m", folder / "model.onnx")[0]["label"] == "Class 2"
    # These are the lines of its own sample program.
    fitted = ImageOps.fit(cat((448, 224 * 3)), (224, 224), Image.Resampling.LANCZOS)
    tensor = tensor_for(folder / "model.onnx", cat((448, 224 * 3)))
    np.testing.assert_allclose(tensor, np.asarray(fitted) / 127.5 - 1, atol=0.01)


def test_teachable_machines_metadata_is_no_guess():
    shutil.copy(FAULTS / "teachable_machine/model.onnx", ".")
    Path("metadata.json").write_text(json.dumps({"tmVersion": "2.4.7", "labels": ["ripe", "raw"]}))
    done = cli("classify", FAULTS / "teachable_machine/wide.png", "-m", "model.onnx")
    assert (done.stdout.split("\t")[2], done.stderr) == ("raw", "")


def test_a_tagger():
    folder = FAULTS / "tagger"
    (record,) = records(folder / "red.png", "-m", folder / "model.onnx")
    assert record["label"] == "red_theme"
    padded = Image.new("RGB", (448, 448), "white")
    padded.paste(cat((448, 300)), (0, 74))
    tensor = tensor_for(folder / "model.onnx", cat((448, 300)))
    np.testing.assert_array_equal(tensor, np.asarray(padded)[:, :, ::-1])


def test_a_recipe_can_be_spelt_as_its_four_choices():
    model, picture = color_model("m.onnx", "N,3,H,W"), Image.new("RGB", (8, 4), tuple(COLOR))
    tensor = tensor_for(model, picture, recipe="pad-white,bgr,0..1,8x8")
    np.testing.assert_allclose(tensor[:, [0, 4], 0].T, [[1, 1, 1], COLOR[::-1] / 255], 1e-6)
    with pytest.raises(ic.Error, match="there is no recipe 'crop,rbg"):
        tensor_for(model, picture, recipe="crop,rbg,0..1")
