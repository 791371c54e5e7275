"""Checkpoints against timm and transformers. The real ones are downloaded on the first run."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from common import (
    DATA,
    MEAN,
    PHOTOS,
    STD,
    assert_matches,
    cli,
    color_model,
    on_terminal,
    records,
    whole_set,
)
from safetensors.numpy import load_file, save_file

import infer_cli as ic
from infer_cli.models import hub
from infer_cli.preprocess import HWC2CHW, CenterCrop, Decode, Execute, Normalize, Resize

REAL = {"resnet18": "resnet18", "resnet50": "resnet50", "vit-base": "vit-base"}
REAL["microsoft-resnet-50"] = "hf:microsoft/resnet-50"
TINY = sorted(path for path in (DATA / "checkpoints").iterdir() if path.is_dir())


def logits(results):
    return [dict(sorted((p.index, p.score) for p in result.top)) for result in results]


@pytest.mark.parametrize("name", REAL)
def test_every_logit_for_the_photographs(name):
    results = ic.classify(PHOTOS, REAL[name], top_k=1000, exact=True, scores="raw")
    got = [list(row.values()) for row in logits(results)]
    np.testing.assert_allclose(got, np.load(DATA / f"hub/{name}.npz")["photos"], 0, 1e-3)


@pytest.mark.parametrize("name", REAL)
def test_the_best_classes_on_imagenet(name):
    expected = np.load(DATA / f"hub/{name}.npz")
    folder = whole_set("imagenet") / "images"
    results = list(ic.classify(folder, REAL[name], top_k=8, exact=True, scores="raw"))
    assert [result.index for result in results] == expected["imagenet_classes"][:, 0].tolist()
    got = [
        [row[i] for i in best] for row, best in zip(logits(results), expected["imagenet_classes"])
    ]
    np.testing.assert_allclose(got, expected["imagenet_logits"], 0, 1e-3)


def test_with_no_options_espresso_is_967():
    done = cli("classify", PHOTOS / "espresso.jpg")
    assert done.stdout.split("\t")[1:3] == ["967", "espresso"]
    assert "guess" not in done.stderr


def test_camera_photos_get_the_answers_of_a_full_decode():
    geometry = [Resize(235, "pillow-bicubic", "torchvision"), CenterCrop(224, "torchvision")]
    chain = Execute([Decode(), *geometry, Normalize(MEAN, STD), HWC2CHW()])
    model, paths = ic.Model.build(ic.load()), sorted(whole_set("camera").glob("*.jpg"))
    full = [model.predict([chain(path.read_bytes())[None]])[0].argmax() for path in paths]
    assert [result.index for result in ic.classify(paths)] == full


@pytest.mark.parametrize("folder", TINY, ids=lambda path: path.name)
def test_variants_from_a_local_folder(folder):
    expected = np.load(f"{folder}.npz")
    assert_matches(ic.Model.build(ic.load(folder)).predict([expected["input_0"]]), expected)
    assert [r.label == str(r.index) for r in ic.classify(PHOTOS / "cat.jpg", folder)] == [True]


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
        ("timm_resnet18d", {"architecture": "convnext_tiny"}, ["convnext_tiny", "onnx_export"]),
        ("timm_resnet18d", {"architecture": "resnet51q"}, ["resnet51q", "onnx_export"]),
        ("timm_resnet18d", {"model_args": {"aa_layer": "blur"}}, ["aa_layer", "onnx_export"]),
        ("transformers_vit", {"model_type": "swin"}, ["swin", "optimum-cli export onnx"]),
        ("transformers_vit", {"num_hidden_layers": 1}, ["layers of an unknown kind"]),
        ("transformers_vit", {"image_size": 60}, ["do not fit its config.json"]),
    ],
)
def test_what_cannot_be_built_says_how_to_export_it(name, change, words, tmp_path):
    said = cli("inspect", edited(name, tmp_path, **change), code=2).stderr
    assert [word for word in words if word not in said] == []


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


@pytest.mark.parametrize("model", ["resnet18", "hf:microsoft/resnet-50"])
def test_a_cached_model_needs_no_network_and_no_converter(model):
    first = [result.index for result in ic.classify(PHOTOS, model)]
    script = f"""
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and sys.exit(event))
import infer_cli
print([result.index for result in infer_cli.classify({str(PHOTOS)!r}, {model!r})])
print({{"onnx", "google.protobuf", "huggingface_hub", "yaml"}} & set(sys.modules))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == f"{first}\nset()\n"


def test_offline_with_nothing_downloaded(tmp_path, cache_folder):
    offline = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    for model in ("resnet18", "hf:timm/resnet18.a1_in1k"):
        said = cli("classify", PHOTOS, "-m", model, env=offline, code=2).stderr
        assert "cannot download timm/resnet18.a1_in1k" in said


def test_a_home_that_cannot_be_written_still_downloads_and_runs(tmp_path):
    (tmp_path / "home").touch()  # Not even root can make folders under a file.
    (tmp_path / "temp").mkdir()
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "HF_HOME"], str(tmp_path / "home"))
    env["TMPDIR"] = str(tmp_path / "temp")
    assert "model.safetensors: 100%|" in on_terminal("inspect", "resnet18", env=env)
    assert records(PHOTOS / "espresso.jpg", "-m", "resnet18", env=env)[0]["index"] == 967
    assert list((tmp_path / "temp").glob("infer-cli-*/hub/*/snapshots/*/model.safetensors"))


def test_an_onnx_file_on_the_hub_with_its_side_files(tmp_path, monkeypatch, cache_folder):
    import onnx

    remote, asked = tmp_path / "remote", []
    path = color_model(remote / "onnx/model.onnx")
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="w", size_threshold=0)
    color_model(remote / "onnx/model_int8.onnx")
    (remote / "config.json").write_text('{"id2label": {"0": "red", "1": "green", "2": "blue"}}')
    listing = [p.relative_to(remote).as_posix() for p in remote.rglob("*") if p.is_file()]
    monkeypatch.setattr(hub, "list_files", lambda *_: ("0" * 40, listing))
    monkeypatch.setattr(hub, "download", lambda _, __, names: asked.extend(names) or remote)
    for name in ("hf:org/repo", "hf:org/repo/onnx/model.onnx"):
        assert next(ic.classify(PHOTOS / "espresso.jpg", name)).label == "red"
    assert set(asked) == {"onnx/model.onnx", "onnx/w", "config.json"}
    with pytest.raises(ic.ModelError, match="there is no hf:org/repo/other"):
        ic.load("hf:org/repo/other.onnx")


@pytest.mark.parametrize(
    "name, hint",
    [
        ("resnet5", "did you mean 'resnet50'"),
        ("timm/resnet34", "write hf:timm/resnet34"),
        ("hf:x", "ORG/REPO"),
    ],
)
def test_a_mistaken_name(name, hint):
    assert hint in cli("inspect", name, code=2).stderr
