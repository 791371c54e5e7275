"""Loading plain ONNX files."""

import onnx
from common import PHOTOS, cli, color_model, records


def test_versions_that_are_too_new(tmp_path):
    model = onnx.load(path := color_model(tmp_path / "m.onnx"))
    model.ir_version = 99
    onnx.save(model, path)
    message = cli("classify", PHOTOS, "-m", path, code=2).stderr
    assert "has IR version 99, but onnxruntime" in message
    assert "hint: upgrade onnxruntime, or have infer-cli convert" in message
    cli("convert", path, "-o", tmp_path / "older.onnx")
    assert len(records(PHOTOS, "-m", tmp_path / "older.onnx")) == 3
    model.ir_version, model.opset_import[0].version = 9, 99
    onnx.save(model, path)
    assert "uses opset 99" in cli("classify", PHOTOS, "-m", path, code=2).stderr


def test_a_folder_whose_name_is_not_utf8(tmp_path):
    model = color_model(tmp_path / "caf\udce9" / "m.onnx")
    assert len(records(PHOTOS, "-m", model)) == 3
