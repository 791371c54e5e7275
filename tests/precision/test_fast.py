"""Quantising for `--fast`. The reference is the float model in plain onnxruntime."""

import numpy as np
import onnx
import pytest
from common import save_model
from int8_support import in_onnxruntime, mobile_net, picture_tensors, small_net
from onnx import numpy_helper

from infer_cli.devices.context import Context
from infer_cli.devices.model import Model
from infer_cli.formats.onnx_loader import from_memory
from infer_cli.precision import fast, layouts
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve


def quantized(path, device):
    return fast.quantize(resolve(ModelOptions(path)), list(picture_tensors()[:32]), device, 1)


@pytest.mark.parametrize("make", [small_net, mobile_net])
@pytest.mark.parametrize("device", ["cpu", "openvino"])
def test_each_layout_is_right_on_its_engine(tmp_path, make, device):
    if device == "openvino":
        pytest.importorskip("infer_cli.devices.openvino.library")
    (exact,) = in_onnxruntime(path := make(tmp_path / "m.onnx"), tensors := picture_tensors())
    onnx.checker.check_model(model := quantized(path, device), full_check=True)
    graph = from_memory("int8", model.SerializeToString())
    with Model.build(graph, Context(device, precision="fp32")) as built:
        error = np.abs(built.predict([tensors])[0] - exact).mean()
    assert 0 < error < 0.1 * exact.std()


def test_in_openvinos_layout_nothing_comes_between_a_layer_and_its_activation(
    tmp_path, monkeypatch
):
    monkeypatch.setattr("infer_cli.precision.selection._MOST_NOISE_FOR_WORK", np.inf)
    nodes = quantized(mobile_net(tmp_path / "m.onnx"), "openvino").graph.node
    made_by = {node.output[0]: node.op_type for node in nodes}
    before = [made_by[node.input[0]] for node in nodes if node.op_type == "QuantizeLinear"]
    assert len(before) == 6  # One for each layer but the two of the gate.
    assert "Conv" not in before
    assert "HardSigmoid" not in made_by.values()  # OpenVINO would run it alone, in plain C++.


def test_a_layer_whose_input_is_mostly_far_below_its_range_stays_in_float(tmp_path):
    """One bright pixel in one image sets the range, so that the others get a few coarse steps."""
    text = """(float[N,3,16,16] x) => (float[N,64] y) {
        a = Conv(x, first)  b = Tanh(a)  c = Conv<group=64>(b, second)
        g = GlobalAveragePool(c)  y = Flatten(g) }"""
    first = np.float32(np.random.default_rng(0).normal(size=(64, 3, 3, 3)) / 5)
    path = save_model(tmp_path / "m.onnx", text, first=first, second=np.ones((64, 1, 3, 3), "f"))
    counts, samples = [], picture_tensors()[:32]
    for brightest in (1, 100):
        samples[0, :, 0, 0] = brightest
        model = fast.quantize(resolve(ModelOptions(path)), list(samples), "openvino", 1)
        counts.append([node.op_type for node in model.graph.node].count("QuantizeLinear"))
    assert counts == [2, 1]


@pytest.mark.parametrize(("flags", "largest"), [("avx2 avx512f", 64), ("avx2 avx_vnni", 127)])
def test_weights_use_their_whole_range_only_where_sums_cannot_saturate(
    tmp_path, monkeypatch, flags, largest
):
    monkeypatch.setattr(layouts, "cpu_flags", lambda: f"flags : {flags}\n")
    tensors = quantized(small_net(tmp_path / "m.onnx"), "openvino").graph.initializer
    weights = [numpy_helper.to_array(t) for t in tensors if t.data_type == t.INT8]
    assert max(np.abs(each).max() for each in weights) == largest
