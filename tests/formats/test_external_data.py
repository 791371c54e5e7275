"""Weights that a model keeps in other files."""

import numpy as np
import onnx
import pytest
from common import cli, save_model
from model_checks import MINDIR, refusal

import infer_cli as ic
from infer_cli.formats.mindir.schema import ModelProto


def external_model(folder, location="weights.data"):
    """A model that adds 1, 2, 3, ... to its input, with those weights in a file of their own."""
    text = "(float[1,512] x) => (float[1,512] y) { y = Add(x, w) }"
    path = save_model(folder / "m.onnx", text, w=np.arange(512, dtype=np.float32))
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())
    return path


def added(path):
    return ic.Model.build(ic.load(path)).predict([np.zeros((1, 512))])[0][0, :3].tolist()


@pytest.mark.parametrize(
    "location", ["../weights.data", "a/../../weights.data", "..\\weights.data", None]
)
def test_weights_outside_the_folder_are_refused(location, tmp_path):
    external_model(tmp_path)
    location = location or str(tmp_path / "weights.data")
    assert "outside its folder" in refusal(external_model(tmp_path / "inner", location))
    data = (MINDIR / "ms2.10_split_graph.mindir").read_bytes()
    model = ModelProto.FromString(data)
    model.graph.parameter[0].external_data.location = location.encode()
    (tmp_path / "inner/m.mindir").write_bytes(model.SerializeToString())
    assert "outside its folder" in refusal(tmp_path / "inner/m.mindir")


def test_the_hub_caches_symlinks_work(tmp_path):
    blobs, snapshot = external_model(tmp_path / "blobs").parent, tmp_path / "snapshots/abc/onnx"
    snapshot.mkdir(parents=True)
    for name, blob in (("m.onnx", "11"), ("weights.data", "22")):
        (blobs / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../../blobs/{blob}")
    assert added(snapshot / "m.onnx") == [0, 1, 2]
    cli("convert", snapshot / "m.onnx", "-o", tmp_path / "whole.onnx")
    assert added(tmp_path / "whole.onnx") == [0, 1, 2]


def test_only_the_weights_may_be_a_symlink_too(tmp_path):
    path = external_model(tmp_path / "model")
    (path.parent / "weights.data").rename(tmp_path / "elsewhere")
    (path.parent / "weights.data").symlink_to(tmp_path / "elsewhere")
    assert added(path) == [0, 1, 2]


def test_external_weights_are_named_and_hashed(tmp_path, monkeypatch):
    monkeypatch.setattr("infer_cli.devices.choosing._MIN_CACHED_BYTES", 0)
    path = external_model(tmp_path)
    assert added(path) == [0, 1, 2]
    np.full(512, 7, np.float32).tofile(tmp_path / "weights.data")
    assert added(path) == [7, 7, 7]
    (tmp_path / "weights.data").write_bytes(bytes(100))
    with pytest.raises(ic.ModelError, match="cut off"):
        added(path)
    (tmp_path / "weights.data").unlink()
    assert "weights.data, which is missing" in refusal(path)
