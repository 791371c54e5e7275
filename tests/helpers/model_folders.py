"""Laying out the files of small models, and asking what they answer."""

import json
import shutil
from pathlib import Path

import onnx
from common import DATA, PHOTOS, cli, color_model

RESNET, VIT = DATA / "checkpoints/timm_resnet18d", DATA / "checkpoints/transformers_vit"
WEIGHTS = RESNET / "model.safetensors"
GRAPH = color_model  # For a red photograph, its answer is class 0.


def timm_config(name, **changes):
    """The config for WEIGHTS, with this name for every class."""
    return json.loads((RESNET / "config.json").read_text()) | {"label_names": [name] * 5} | changes


def graph_config(name, classes=3):
    return {"model_type": "convnext", "id2label": dict.fromkeys(map(str, range(classes)), name)}


def with_weights_in(location, classes=3):
    """A graph that names its file of weights like this."""

    def save(path):
        model = onnx.load(color_model(path, classes=classes))
        onnx.save(model, path, save_as_external_data=True, location="w", size_threshold=0)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location
        path.write_bytes(model.SerializeToString())
        (target := path.parent / location.replace("\\", "/")).parent.mkdir(exist_ok=True)
        path.with_name("w").rename(target)

    return save


def lay_out(folder, files):
    """Each file is given as text, JSON, a file to copy, or a function that writes it."""
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if callable(content):
            content(path)
        elif isinstance(content, Path):
            shutil.copyfile(content, path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def classify(model, **settings):
    """Return the record for the photograph of an espresso, and the notes."""
    done = cli("classify", PHOTOS / "espresso.jpg", "-m", model, "--format", "jsonl", **settings)
    return json.loads(done.stdout or "{}"), done.stderr
