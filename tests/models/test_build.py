"""Local checkpoints whose configuration or weights were changed."""

import json
import os
import re
import shutil

import ml_dtypes
import numpy as np
import pytest
from common import DATA, PHOTOS, cli
from model_checks import refusal
from safetensors.numpy import load_file, save_file

import infer_cli as ic

pytestmark = pytest.mark.usefixtures("without_export")


def edited(name, tmp_path, **changes):
    folder = shutil.copytree(DATA / "checkpoints" / name, tmp_path / "model", dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def test_a_fine_tuned_model_brings_its_labels(tmp_path):
    names = ["ant", "bee", "cat", "dog", "eel"]
    folder = edited(
        "timm_resnet18d", tmp_path, label_names=names, label_descriptions={"bee": "Bee!"}
    )
    names[1] = "Bee!"
    (result,) = ic.classify(PHOTOS / "cat.jpg", folder, top_k=5)
    assert sorted((p.index, p.label) for p in result.top) == list(enumerate(names))


@pytest.mark.parametrize(
    "name, change, words",
    [
        ("timm_resnet18d", {"architecture": "densenet121"}, ["densenet121", "[export]"]),
        ("timm_resnet18d", {"architecture": "resnet51q"}, ["resnet51q", "[export]"]),
        ("timm_resnet18d", {"model_args": {"aa_layer": "blur"}}, ["aa_layer", "[export]"]),
        ("transformers_vit", {"model_type": "beit"}, ["beit", "[export]"]),
        ("transformers_vit", {"num_hidden_layers": 1}, ["layers of an unknown kind"]),
        ("transformers_vit", {"image_size": 60}, ["do not fit its config.json"]),
    ],
)
def test_what_cannot_be_built_says_what_to_install(name, change, words, tmp_path):
    message = cli("inspect", edited(name, tmp_path, **change), code=2).stderr
    assert [word for word in words if word not in message] == []


def test_changed_weights_are_noticed_and_cut_ones_named(tmp_path):
    folder = edited("timm_resnet18d", tmp_path)
    (before,) = ic.classify(PHOTOS / "cat.jpg", folder)
    weights = load_file(folder / "model.safetensors")
    weights["fc.bias"][other := (before.index + 1) % 5] = 60000
    save_file(weights, folder / "model.safetensors")
    assert next(ic.classify(PHOTOS / "cat.jpg", folder / "model.safetensors")).index == other
    os.truncate(folder / "model.safetensors", 5000)
    with pytest.raises(ic.ModelError, match=r"cannot read .*model\.safetensors"):
        ic.load(folder)


def test_a_checkpoint_without_a_head_is_called_a_feature_extractor(tmp_path):
    path = edited("timm_resnet18d", tmp_path) / "model.safetensors"
    save_file({k: v for k, v in load_file(path).items() if not k.startswith("fc.")}, path)
    assert "may be a feature extractor" in refusal(path)


def test_an_unknown_architecture_is_told_which_are_built_in(tmp_path):
    message = refusal(edited("transformers_vit", tmp_path, model_type="beit"))
    assert re.search("only these are built in: .*ResNet.*ViT", message)


def save_as(path, weights, dtype_name):
    """Write safetensors by its specification, since not every release of the library has fp8."""
    header, data = {}, b""
    for name, array in weights.items():
        span = [len(data), len(data) + array.nbytes]
        kind = dtype_name if array.itemsize == 1 else "F32"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize(
    "name, dtype", [("F8_E4M3", ml_dtypes.float8_e4m3fn), ("F8_E5M2", ml_dtypes.float8_e5m2)]
)
def test_float8_weights_give_what_the_same_values_give_in_float32(name, dtype, tmp_path):
    path = edited("timm_resnet18d", tmp_path) / "model.safetensors"
    weights = {k: v.astype(dtype if v.ndim > 1 else "f") for k, v in load_file(path).items()}
    save_file({key: array.astype(np.float32) for key, array in weights.items()}, path)
    (expected,) = ic.classify(PHOTOS / "cat.jpg", path, top_k=5, scores="raw")
    save_as(path, weights, name)
    assert next(ic.classify(PHOTOS / "cat.jpg", path, top_k=5, scores="raw")).top == expected.top
    save_as(path, weights | {"fc.weight_scale": np.float32([2])}, name)
    assert "such as fc.weight_scale" in refusal(path)
    save_as(path, weights, "F8_E8M0")
    assert str(path) in refusal(path)
