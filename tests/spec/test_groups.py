"""`--groups`: each score is the sum of the model's own probabilities."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from common import DATA, PHOTOS, ROOT, cli, color_model, records
from int8_support import small_net

import infer_cli as ic
from infer_cli.precision.layers import layers_of
from infer_cli.precision.network import network_of
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

pytestmark = pytest.mark.usefixtures("here")
GROUPS = {"even": [0, 2, "4"], "one": [1]}
TEN = list(range(10))


def table(model, **settings):
    results = ic.classify(PHOTOS, model, top_k=2000, **settings)
    return np.array([[p.score for p in sorted(result.top)] for result in results])


def assert_summed(model, tolerance=1e-5):
    own = table(model)
    even, one = own[:, [0, 2, 4]].sum(1), own[:, 1]
    expected = np.stack([even, one, own.sum(1) - even - one], 1)
    np.testing.assert_allclose(table(model, groups=GROUPS), expected, atol=tolerance)


@pytest.mark.parametrize(
    "ending",
    [
        {},
        {"tail": "y = Softmax(logits)"},
        {"tail": "y = LogSoftmax(logits)", "batch": 1},
        {"tail": "y = Cast<to=10>(logits)", "outputs": "float16[N,10] y"},
        {
            "tail": "a = Constant<value_ints=[2,3]>()  y = Unsqueeze(logits, a)",
            "outputs": "float[N,10,1,1] y",
        },
        {
            "tail": "probabilities = Softmax(logits)",
            "outputs": "float[N,24] features, float[N,10] probabilities",
        },
        {
            "tail": f"q = Softmax(logits) y = ai.onnx.ml.ZipMap<classlabels_int64s={TEN}>(q)",
            "outputs": "seq(map(int64, float)) y",
        },
    ],
)
def test_any_ending(here, ending):
    assert_summed(small_net(here / "m.onnx", **ending), 1e-3 if "Cast" in str(ending) else 1e-5)


@pytest.mark.parametrize("name", ["lite/mobile_uint8.tflite", "stored_v1/optimized.onnx"])
def test_quantised_models(name):
    assert_summed(DATA / name)


def test_names_order_and_the_leftovers(here):
    model = small_net(here / "m.onnx")
    Path("g.toml").write_text('format_version = 1\n[groups]\nz = ["Class_3"]\na = "class 0"')
    assert ic.Classifier(model, groups="g.toml").labels == ("z", "a", "other")
    assert ic.Classifier(model, groups={"Other": [0], "a": [1]}).labels == ("Other", "a")
    assert ic.Classifier(model, groups={"a": np.arange(5), "b": {*range(5, 10)}}).labels == (
        "a",
        "b",
    )
    cli("convert", model, "--groups", "g.toml", "-o", "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert records(PHOTOS, "-m", "out.onnx") == records(PHOTOS, "-m", model, "--groups", "g.toml")
    stored = {entry.key: entry.value for entry in onnx.load("out.onnx").metadata_props}
    assert stored["infer_cli.format_version"] == "1"


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": [0, 1], "b": ["class 1"]}, "'class 1' is in both 'a' and 'b'"),
        ({"a": ["clas 1"]}, "matches no label"),
        ({"a": [10]}, "not an index from 0 to 9"),
        ({"a": []}, "is empty"),
        ({"a": [0], "A": [1]}, "is repeated"),
        ({"a": range(10)}, "leaves no choice"),
        ({}, "no group"),
        ("everyday", "ImageNet's classes"),
        ("missing.toml", "no group file"),
        (["a"], "not list"),
    ],
)
def test_bad_groups(here, groups, message):
    with pytest.raises(ic.Error, match=message):
        ic.Classifier(small_net(here / "m.onnx"), groups=groups)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({"tail": "y = Sigmoid(logits)"}, {}, "each label on its own"),
        ({}, {"scores": "sigmoid"}, "each label on its own"),
        ({}, {"scores": "raw"}, "raw scores"),
        ({"classes": 1}, {}, "only one output"),
        ({"tail": "y = ArgMax<axis=1>(logits)", "outputs": "int64[N,1] y"}, {}, "class index"),
    ],
)
def test_scores_that_cannot_be_summed(here, model, settings, message):
    with pytest.raises(ic.ModelError, match=message):
        ic.Classifier(small_net(here / "m.onnx", **model), groups={"a": [0]}, **settings)


def test_the_sums_are_never_quantised(here):
    model = small_net(here / "m.onnx")
    plain, grouped = (network_of(resolve(ModelOptions(model, groups=g))) for g in (None, GROUPS))
    assert len(layers_of(grouped)) == len(layers_of(plain)) == 5


def test_sums_of_sums_are_still_known_as_such(here):
    model = small_net(here / "m.onnx", tail="y = Softmax(logits)")
    for source, output in ((model, "once.onnx"), ("once.onnx", "twice.onnx")):
        Path("g.toml").write_text("[groups]\na = [0]\nb = [1]")
        cli("convert", source, "--groups", "g.toml", "-o", output)
    spec = resolve(ModelOptions("twice.onnx"))
    assert spec.output.meaning == "probabilities"
    assert len(layers_of(network_of(spec))) == 5
    features, original = (next(ic.embed(PHOTOS, m)).embedding for m in ("twice.onnx", model))
    np.testing.assert_allclose(features, original, 1e-5)


def test_everyday():
    found = records(
        PHOTOS / "cat.jpg", PHOTOS / "espresso.jpg", "-m", "resnet18", "--groups", "everyday"
    )
    assert [record["label"] for record in found] == ["cat", "drink"]
    text = (ROOT / "infer_cli/spec/categories/everyday.toml").read_text()
    imagenet = (ROOT / "models/imagenet.txt").read_text().splitlines()
    groups = tomllib.loads(text)["groups"]
    assert "model-labelled" in text
    assert {m for members in groups.values() for m in members} < {n.split(",")[0] for n in imagenet}
    assert groups["dog"] == [line.split(",")[0] for line in imagenet[151:269]]


def test_everyday_allows_for_a_background_class(here):
    model = color_model(
        here / "m.onnx", classes=1001
    )  # Its classes 1 and 2 are tench and goldfish.
    cli("convert", model, "--groups", "everyday", "-o", "out.onnx")
    names = json.loads(cli("inspect", "out.onnx", "--json").stdout)["labels"]["names"]
    own, grouped = table(model), table("out.onnx")
    np.testing.assert_allclose(grouped[:, names.index("fish")], own[:, 1:3].sum(1), 1e-5)
    np.testing.assert_allclose(grouped[:, names.index("other")], own[:, 0], 1e-5)
