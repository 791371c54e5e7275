"""A new format needs one module and one row, and other files are refused with what to do."""

import gzip
import io
import pickle
import shutil
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from common import color_model
from model_checks import MINDIR, refusal

import infer_cli as ic
from infer_cli.formats import table
from infer_cli.formats.caching import ModelFiles, converted_graph
from infer_cli.formats.draft import Draft
from infer_cli.formats.tape import Tape

LENET = (MINDIR / "ms2.10_lenet.mindir").read_bytes()
# By TensorFlow's saved_model.proto: schema version 1, and a meta graph with the tag "serve".
SAVED_MODEL = b"\x08\x01\x12\x09\n\x07\x22\x05serve"


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "{}")
    return file.getvalue()


@pytest.fixture
def conversions(monkeypatch, cache_folder):
    """Add a format whose files say `times N`, and return the list of the files converted."""
    converted = []

    def convert(path):
        converted.append(path)
        tape = Tape()
        x = tape.value(np.float32, (1,))
        return Draft(tape, {"x": x}, {"y": tape.op("Mul", x, float(path.read_text().split()[1]))})

    def load(name, path, key):
        files = ModelFiles()
        return converted_graph(name, "times", files, files.add([path]), lambda: convert(path))

    row = table.FileFormat("times", "Times", (".times",), "times", rb"times ")
    monkeypatch.setattr(table, "FORMATS", (*table.FORMATS, row))
    monkeypatch.setitem(sys.modules, "infer_cli.formats.times", SimpleNamespace(load=load))
    return converted


def test_a_new_format_is_recognised_and_converted_once(conversions, tmp_path):
    (path := tmp_path / "model").write_text("times 3")
    for _ in range(2):
        assert ic.Model.build(ic.load(path)).predict([np.ones(1)])[0].tolist() == [3]
    assert conversions == [path]


def test_a_changed_file_is_not_converted_under_its_old_digest(conversions, tmp_path, cache_folder):
    (path := tmp_path / "model").write_text("times 3")
    graph = ic.load(path)
    shutil.rmtree(cache_folder)
    path.write_text("times 30")
    with pytest.raises(ic.ModelError, match="has changed"):
        graph.to_onnx()


@pytest.mark.parametrize(
    "name, content, words",
    [
        ("a.bin", b"\x20\0\0\0MSL1" + bytes(40), ["MindSpore Lite 1.0", "convert it again"]),
        ("a.ms", b"\x14\0\0\0" + bytes(40), ["damaged", "MindSpore Lite"]),
        ("a.ckpt", b"\n\x10\n\x06weight", ["checkpoint", "mindspore.export"]),
        ("a.om", b"IMOD" + bytes(40), ["Ascend offline", "compiled from"]),
        ("a.mindir", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.onnx", b"<!DOCTYPE html>", ["HTML page"]),
        ("a.onnx", b"", ["is empty"]),
        ("a.onnx", b"plain words", ["not an ONNX or MindIR model"]),
        ("a.pt", b"PK\x03\x04", ["torch.onnx.export"]),
        ("a.keras", zipped("metadata.json"), ["a Keras model", "ONNX"]),
        ("a.keras", zipped("config.json"), ["a Keras model"]),
        ("a.zip", zipped("metadata.json"), ["a Keras model"]),
        ("a.keras", b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
        ("a.h5", b"\x89HDF\r\n\x1a\n", ["TensorFlow or Keras", "tf2onnx"]),
        ("a.tflite", b"\x1c\0\0\0TFL3", ["cut off"]),
        ("saved_model.pb", SAVED_MODEL, ["a TensorFlow SavedModel", "tf2onnx"]),
        ("renamed.pb", SAVED_MODEL, ["a TensorFlow SavedModel"]),
        ("frozen.pb", b"\n\x14\n\x05input\x12\x0bPlaceholder", ["frozen TensorFlow graph"]),
        ("inference.pdmodel", b"\n\x04\x08\0\x10\0", ["PaddlePaddle", "paddle2onnx"]),
        ("a.mlmodel", b"\x08\x04\x12\x02\n\0", ["Core ML"]),
        ("a.xml", b'<?xml version="1.0"?>\n<net name="a" version="11">', ["OpenVINO"]),
        ("a.onnx.gz", gzip.compress(b"\x08\x09"), ["compressed", "unpack it"]),
        ("a.npz", zipped("fc.weight.npy"), ["NumPy"]),
        ("a.pkl", pickle.dumps({}), ["pickled"]),
        ("config.json", b'{\n  "model_type": "vit"}', ["JSON file"]),
        ("a.bin", b'\x40\0\0\0\0\0\0\0{"fc.weight":', ["end its name in .safetensors"]),
        ("a.mindir", LENET[: len(LENET) // 2], ["cut off"]),
        ("a.mindir", LENET[:5], ["cut off"]),
        ("a.safetensors", bytes(16), ["config.json"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_say_what_to_do_instead(name, content, words, tmp_path):
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name)
    assert [word for word in words if word not in message] == []


@pytest.mark.parametrize("name, what", [("saved_model.pb", "SavedModel"), ("a.keras", "Keras")])
def test_a_folder_of_another_kind_says_what_it_holds(name, what, tmp_path):
    (tmp_path / name).write_bytes(SAVED_MODEL)
    assert f"{tmp_path / name} is a" in refusal(tmp_path) and what in refusal(tmp_path)


def test_onnx_that_resembles_a_saved_model_loads(tmp_path):
    model = onnx.load(color_model(tmp_path / "m.onnx"))
    model.ir_version, model.producer_name = 1, "pytorch"
    (path := tmp_path / "model.pb").write_bytes(model.SerializeToString())
    assert ic.load(path).outputs[0].shape == (None, 3)
