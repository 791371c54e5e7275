"""The same files make the same classifier, on disk and on the hub."""

import re

import numpy as np
import pytest
from common import DATA, save_model
from model_checks import CONTAINERS
from model_folders import (
    GRAPH,
    WEIGHTS,
    classify,
    graph_config,
    lay_out,
    timm_config,
    with_weights_in,
)

import infer_cli as ic
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

RIGHT = "right\nb\nc\n"
PROCESSOR = {"image_processor_type": "ViTImageProcessor", "size": 8, "image_mean": 0}
PADDLE = """
PreProcess:
  transform_ops:
    - ResizeImage: {size: 8}
PostProcess:
  Topk: {class_id_map_file: ../dict/names_en.map}
"""
CHECKPOINT = {"model.safetensors": WEIGHTS, "config.json": timm_config("root")}
SHARDED = {path.name: path for path in (DATA / "checkpoints").glob("*sharded_bfloat16/*")}
UNNAMED = {"model.safetensors": WEIGHTS, "config.json": timm_config("", label_names=None)}


def channels_last(path):
    """A graph that always answers with the first of two classes."""
    text = """(float[1,8,8,3] x) => (float[1,2] y) {
        mean = ReduceMean<axes=[1,2], keepdims=0>(x)  y = Gemm(mean, w, b) }"""
    save_model(path, text, opset=17, w=np.zeros((3, 2), "f"), b=np.float32([2, -2]))


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


BIRDS = CHECKPOINT | under("birds", CHECKPOINT | {"config.json": timm_config("right")})
EXPORTED = {"config.json": graph_config("right"), "preprocessor_config.json": PROCESSOR}
# The files, what is named among them, the label, and whether the recipe is a guess.
LAYOUTS = {
    "weights in a subfolder": (BIRDS, "birds/model.safetensors", "right", False),
    "a subfolder": (BIRDS, "birds", "right", False),
    "the top": (BIRDS, "", "root", False),
    "weights below their config": (
        CHECKPOINT | {"epochs/3/best.safetensors": WEIGHTS},
        "epochs/3/best.safetensors",
        "root",
        False,
    ),
    "labels nearer than the config": (
        CHECKPOINT | {"birds/model.safetensors": WEIGHTS, "birds/labels.txt": "right\n" * 5},
        "birds",
        "right",
        False,
    ),
    "labels beside a checkpoint": (UNNAMED | {"labels.txt": "right\n" * 5}, "", "right", False),
    "labels named after weights": (
        UNNAMED | {"best.safetensors": WEIGHTS, "best.txt": "right\n" * 5},
        "best.safetensors",
        "right",
        False,
    ),
    "one shard": (
        under("vit", SHARDED | {"labels.txt": "right\n" * 5}),
        "vit/model-00002-of-00002.safetensors",
        "right",
        True,
    ),
    "an export in onnx/": (EXPORTED | {"onnx/model.onnx": GRAPH}, "", "right", False),
    "an export elsewhere": (EXPORTED | {"export/m.onnx": GRAPH}, "export/m.onnx", "right", False),
    "an export deeper down": (
        under("birds", EXPORTED | {"onnx/model.onnx": GRAPH}) | CHECKPOINT,
        "birds",
        "right",
        False,
    ),
    "a config for other classes": (CHECKPOINT | {"export/m.onnx": GRAPH}, "export", "0", True),
    "another program's config": (
        {"config.json": "{,", "export/m.onnx": GRAPH},
        "export",
        "0",
        True,
    ),
    "names after the graph": ({"net.onnx": GRAPH, "net.labels": RIGHT}, "", "right", True),
    "another letter case": ({"m.onnx": GRAPH, "CLASSES.TSV": RIGHT}, "", "right", True),
    "a tagger": (
        {"m.onnx": channels_last, "selected_tags.csv": "tag_id,name,category\n7,right,0\n8,b,0\n"},
        "",
        "right",
        False,
    ),
    "Teachable Machine": (
        {"m.onnx": channels_last, "metadata.json": {"tmVersion": "2", "labels": ["right", "b"]}},
        "",
        "right",
        False,
    ),
    "PaddleClas": (
        {"a/m.onnx": GRAPH, "a/inference.yml": PADDLE, "dict/names_en.map": RIGHT},
        "a",
        "right",
        False,
    ),
    "a YAML of any name": (
        {"m.onnx": GRAPH, "PPLCNet.yaml": PADDLE, "names_en.map": RIGHT},
        "",
        "right",
        False,
    ),
    **{
        f"weights in {location}": ({"a/m.onnx": with_weights_in(location)}, "a", "0", True)
        for location in ("m.onnx_data", "./weights", "data\\weights")
    },
}


@pytest.mark.parametrize("files, path, label, is_guess", LAYOUTS.values(), ids=LAYOUTS)
def test_the_hub_is_read_like_a_folder(files, path, label, is_guess, hub, tmp_path):
    hub.publish(folder := lay_out(tmp_path / "a/b/c/files", files))
    names = (str(folder / path), f"hf:org/repo/{path}")
    on_disk, on_hub = (classify(name)[0] for name in names)
    assert on_hub == on_disk and on_hub["label"] == label
    on_disk, on_hub = (resolve(ModelOptions(name)).recipe for name in names)
    assert on_hub.steps == on_disk.steps and on_hub.guessed == on_disk.guessed == is_guess


def test_a_split_mindir_export_under_another_name(hub, tmp_path):
    files = {f"gcm_variables/{path.name}": path for path in CONTAINERS.glob("gcm_variables/*")}
    graph = CONTAINERS / "gcm_graph.mindir"
    hub.publish(lay_out(tmp_path / "files", files | {"model.mindir": graph}))
    key = b"a key that ends in a newline..\r\n"
    assert ic.load("hf:org/repo", key=key).digest == ic.load(graph, key=key).digest


def test_nothing_else_is_downloaded(hub, tmp_path):
    others = {"onnx/model_int8.onnx": GRAPH, "train.csv": "", "birds/labels.txt": ""}
    files = CHECKPOINT | others | {"onnx/model.onnx": with_weights_in("w")}
    hub.publish(lay_out(tmp_path / "files", files))
    ic.load("hf:org/repo")
    assert hub.downloaded == {"onnx/model.onnx", "onnx/w", "config.json"}
    with pytest.raises(ic.ModelError, match="there is no hf:org/repo/other"):
        ic.load("hf:org/repo/other.onnx")


def test_a_config_from_a_folder_above_is_announced(tmp_path):
    lay_out(tmp_path, EXPORTED | {"export/m.onnx": GRAPH})
    notes = classify(tmp_path / "export/m.onnx")[1]
    for part in ("labels", "recipe"):
        assert f"taking the {part} from the folder of {tmp_path}/config.json" in notes


@pytest.mark.parametrize(
    "files, words",
    [
        (UNNAMED | {"old.onnx": GRAPH}, "using old.onnx from {}, not model.safetensors"),
        ({"model.onnx": GRAPH, "new.onnx": GRAPH}, "using model.onnx from {}, not new.onnx"),
        (UNNAMED | {"a.onnx": GRAPH, "b.onnx": GRAPH}, "model.safetensors from {}, not a.onnx, b"),
        (UNNAMED | {"ema.safetensors": WEIGHTS}, "model.safetensors from {}, not ema.safetensors"),
        (
            {"config.json": timm_config("a"), "a.safetensors": WEIGHTS, "b.safetensors": WEIGHTS},
            "in {}, a.safetensors, b.safetensors are read as one checkpoint",
        ),
    ],
)
def test_a_choice_among_models_is_announced_with_a_name_that_works(files, words, hub, tmp_path):
    hub.publish(folder := lay_out(tmp_path / "files", files))
    for name in (str(folder), "hf:org/repo@main"):
        notes = classify(name)[1]
        assert words.format(name) in notes
        other = re.search(r"as in (\S+)", notes)[1]
        assert "as in" not in classify(other)[1]


def test_several_graphs_are_refused_with_a_name_that_works(hub, tmp_path):
    hub.publish(lay_out(tmp_path / "files", {"a.onnx": GRAPH, "b.onnx": GRAPH}))
    hint = re.search(r"as in (\S+)", classify("hf:org/repo@main", code=2)[1])[1]
    assert classify(hint)[0]["index"] == 0
