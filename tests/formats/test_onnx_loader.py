"""Loading plain ONNX files."""

import numpy as np
import onnx
import pytest
from common import PHOTOS, cli, color_model, records, save_model

import infer_cli as ic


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


@pytest.mark.parametrize("opset", [1, 3, 6])
def test_an_opset_older_than_onnxruntime_supports_is_upgraded(opset, tmp_path):
    text = """(float[1,3,3,3] x) => (float[1,2] y) {
        scaled = Mul<broadcast=1>(x, scale)  positive = Relu(scaled)
        kept = Dropout<is_test=1>(positive)  pooled = GlobalAveragePool(kept)
        flat = Flatten(pooled)  y = Gemm<broadcast=1>(flat, w, b) }"""
    random = np.random.default_rng(0)
    x, scale, w, b = (random.standard_normal(s, np.float32) for s in [(1, 3, 3, 3), 3, (3, 2), 2])
    path = save_model(tmp_path / "m.onnx", text, opset=opset, scale=scale, w=w, b=b)
    expected = np.maximum(x * scale, 0).mean((2, 3)) @ w + b
    np.testing.assert_allclose(ic.Model.build(ic.load(path)).predict([x])[0], expected, 1e-5)


@pytest.mark.parametrize(
    "node", ["Pad<paddings=[0,0,1,1,0,0,1,1]>(x)", "Mul<broadcast=1, axis=1>(x, scale)"]
)
def test_an_old_opset_that_cannot_be_upgraded_is_named(node, tmp_path):
    text = f"""(float[3,3,8,8] x) => (float[3,3] y) {{
        first = {node}  pooled = GlobalAveragePool(first)  y = Flatten(pooled) }}"""
    path = save_model(tmp_path / "m.onnx", text, opset=1, scale=np.ones(3, np.float32))
    message = cli("classify", PHOTOS, "-m", path, code=2).stderr
    assert "uses ONNX opset 1, which is too old to run" in message
    assert "export it with opset 7 or later" in message
    assert "Flatten 1" in cli("inspect", path).stdout
    assert ic.load(path).to_onnx() == onnx.load(path)  # Another runtime may have its operators.


def test_an_old_opset_that_runs_as_it_is_needs_no_upgrade(tmp_path):
    """ONNX has dropped ImageScaler, so its converter would fail. onnxruntime still runs it."""
    text = """(float[1,3,2,2] x) => (float[1,12] y) {
        scaled = ImageScaler<scale=2.0, bias=[1.0,1.0,1.0]>(x)
        y = Reshape<shape=[1,12]>(scaled) }"""
    model = ic.Model.build(ic.load(save_model(tmp_path / "m.onnx", text, opset=1)))
    assert model.predict([np.ones((1, 3, 2, 2), np.float32)])[0].tolist() == [[3] * 12]
