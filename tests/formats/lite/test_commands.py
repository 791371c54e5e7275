"""TFLite and MindSpore Lite files in the commands: their labels and recipes, and finding them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from common import MEAN, PHOTOS, STD, cli, color_model, parse_jsonl, records, softmax, whole_set
from lite_support import LITE, golden, save_pictures
from model_folders import RESNET

import infer_cli as ic

pytestmark = pytest.mark.usefixtures("here")

LABELS = ["cat, tabby", "007", "/m/03", "naïve", "[no]"]  # English, with an id in its one gap.


def scores(model, pictures, *options):
    """Return each picture's scores in the order of the classes."""
    with_options = ["-m", model, *pictures, "--top-k", "5", "--exact", *options]
    return [
        [entry["score"] for entry in sorted(record["top"], key=lambda entry: entry["index"])]
        for record in records(*with_options)
    ]


def probabilities(path):
    """Return LiteRT's outputs. A quantised softmax counts in 256ths from its lowest value."""
    output = golden(path)["output_0"]
    return output if output.dtype.kind == "f" else (output * 1.0 - np.iinfo(output.dtype).min) / 256


def inspected(model):
    return json.loads(cli("inspect", model, "--json").stdout)


@pytest.mark.parametrize("form", ["float", "int8", "uint8"])
@pytest.mark.parametrize("converted", [False, True])
def test_the_embedded_normalisation_and_labels_are_used(form, converted):
    model = path = LITE / f"described_{form}.tflite"
    if converted:
        cli("convert", path, "-o", model := "converted.onnx")
    pictures = save_pictures("described", MEAN, STD)
    tolerance = 1e-4 if form == "float" else 0.01
    np.testing.assert_allclose(scores(model, pictures), probabilities(path), 0, tolerance)
    assert inspected(model)["labels"]["names"] == LABELS
    assert cli("classify", "-m", model, *pictures).stderr == ""


@pytest.mark.parametrize("form", ["int8", "uint8"])
def test_preprocess_gives_the_integers_that_run_takes(form):
    path, (picture, _) = LITE / f"described_{form}.tflite", save_pictures("described", MEAN, STD)
    cli("preprocess", "-m", path, picture, "-o", "x.npy")
    expected = golden(path)["input_0"][:1]
    assert expected.max() == np.iinfo(form).max  # Some pixels are beyond the calibrated range.
    np.testing.assert_array_equal(np.load("x.npy"), expected, strict=True)
    cli("run", path, "x.npy", "-o", "y.npz")
    output = np.load("y.npz")["output_0"]
    assert output.dtype == form
    np.testing.assert_allclose(output * 1.0, golden(path)["output_0"][:1] * 1.0, 0, 1)


@pytest.mark.parametrize("form", ["float", "int8", "uint8", "core"])
def test_without_metadata_the_recipe_is_an_announced_guess(form):
    path, pictures = LITE / f"mobile_{form}.tflite", save_pictures("mobile", 127.5, 127.5)
    np.testing.assert_allclose(scores(path, pictures), probabilities(path), 0, 0.02)
    assert (
        "the recipe is a guess (built-in stretch,rgb,-1..1)"
        in cli("classify", "-m", path, *pictures).stderr
    )


def test_16_bit_logits_are_scaled_before_the_softmax():
    pictures, logits = (
        save_pictures("branches", 127.5, 127.5),
        golden(LITE / "branches_float.tflite"),
    )
    expected = [softmax(row) for row in logits["output_0"]]
    np.testing.assert_allclose(scores(LITE / "branches_int16.tflite", pictures), expected, 0, 0.02)


def test_a_recipe_that_the_user_names_is_quantised_too():
    path, pictures = LITE / "described_int8.tflite", save_pictures("described", MEAN, STD)
    chosen = scores(path, pictures, "--recipe", "stretch,rgb,imagenet")
    np.testing.assert_allclose(chosen, probabilities(path), 0, 0.01)


def test_an_ms_file_gets_the_recipe_of_the_framework_that_it_came_from():
    origins = [
        inspected(LITE / "from_ms1.10_mobilenetv2.ms")["recipe"]["origin"],
        inspected(whole_set("lite") / "ml_face_isface.ms")["recipe"]["origin"],
    ]
    assert origins == ["built-in mindspore", "built-in caffe"]


@pytest.mark.parametrize("name", ["1_metadata_1", "quant"])
def test_googles_mobilenet_needs_no_flags(name):
    """Google gives its top-1 accuracy as about 50%. A wrong offset or range is far below that."""
    model, photos = (
        whole_set("lite") / f"mobilenet_v1_0.25_224_{name}.tflite",
        whole_set("imagenet"),
    )
    paths = sorted((photos / "images").iterdir())[::10]
    done = cli("classify", "-m", model, *paths, "--format", "jsonl")
    labels = [record["label"].replace(" ", "_") for record in parse_jsonl(done.stdout)]
    assert sum(path.stem[10:] == label for path, label in zip(paths, labels)) >= 0.4 * len(paths)
    assert "guess" not in done.stderr


def test_inspect_shows_the_files_own_operators_and_types():
    facts = inspected(LITE / "mobile_int8.tflite")
    assert (facts["format"], facts["operators"]["DEPTHWISE_CONV_2D"]) == ("tflite", 2)
    assert [(t["dtype"], t["shape"]) for t in facts["inputs"]] == [("int8", [None, 16, 16, 3])]
    text = cli("inspect", LITE / "ms_mobilenetv2_int8.ms").stdout
    assert "MindSpore Lite" in text and "Conv2DFusion" in text


@pytest.mark.parametrize("device", ["openvino", "cuda"])
def test_other_devices_classify_a_quantised_model(device, gpu):
    path, pictures = LITE / "described_int8.tflite", save_pictures("described", MEAN, STD)
    found = records("-m", path, *pictures, "--device", device)
    np.testing.assert_allclose([r["score"] for r in found], probabilities(path).max(1), 0, 0.02)


def test_eval_and_resume():
    path, pictures = LITE / "described_int8.tflite", save_pictures("described", MEAN, STD)
    truth = zip(pictures, probabilities(path).argmax(1))
    Path("truth.csv").write_text("path,label\n" + "".join(f'{p},"{LABELS[n]}"\n' for p, n in truth))
    report = cli("eval", "-m", path, ".", "--truth", "truth.csv", "--json").stdout
    assert json.loads(report)["top1"] == 1
    for count in (1, 2):
        cli("classify", "-m", path, *pictures[:count], "-o", "out.jsonl", "--resume")
    assert parse_jsonl(Path("out.jsonl").read_text()) == records("-m", path, *pictures)


def test_a_folder_gives_such_a_file_only_if_it_has_no_other_model():
    os.mkdir("models")
    shutil.copy(LITE / "mobile_float.tflite", "models/model.tflite")
    assert ic.load("models").format == "tflite"
    shutil.copy(LITE / "ms_vit_float.ms", "models")
    with pytest.raises(ic.ModelError, match="several models"):
        ic.load("models")
    color_model("models/other.onnx")
    assert ic.load("models").format == "onnx"
    os.remove("models/other.onnx")
    shutil.copytree(RESNET, "models", dirs_exist_ok=True)
    assert ic.load("models").format == "checkpoint"


def test_a_hub_repository_may_hold_one(hub):
    os.mkdir("repo")
    shutil.copy(path := LITE / "described_uint8.tflite", "repo")
    hub.publish("repo")
    found = records("-m", "hf:org/repo", *save_pictures("described", MEAN, STD))
    assert [r["label"] for r in found] == [LABELS[n] for n in probabilities(path).argmax(1)]


def test_a_warm_run_does_not_import_onnx():
    models = [str(LITE / name) for name in ("described_int8.tflite", "ms_mobilenetv2_int8.ms")]
    photo = str(PHOTOS / "cat.jpg")
    first = [next(ic.classify(photo, model)).index for model in models]
    script = f"""import sys, infer_cli
print([next(infer_cli.classify({photo!r}, m)).index for m in {models}], "onnx" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == f"{first} False\n", done.stderr
