"""Lowering and fusing graphs for the devices that run them node by node."""

import numpy as np
import onnx
from common import save_model

import infer_cli as ic
from infer_cli.devices.lowering import LoweredGraph


def test_a_residual_and_an_activation_merge_into_the_convolution(tmp_path):
    text = """(float[1,2,4,4] x) => (float[1,2,4,4] y) {
        a = Conv(x, w, b)  c = Conv(x, w, b)  s = Add(a, c)  r = Clip(s, , six)
        d = Conv(r, w)  y = LeakyRelu<alpha=0.5>(d) }"""
    weights = {"w": np.ones((2, 2, 1, 1), np.float32), "b": np.float32([1, 2])}
    model = save_model(tmp_path / "m.onnx", text, six=np.float32(6), **weights)
    lowered = LoweredGraph(ic.load(model))
    lowered.check()
    lowered.fuse(["Clip", "LeakyRelu"])
    shortcut, main, last = lowered.nodes
    assert shortcut.input == ["x", "w"]
    assert (main.input, main.output) == (["x", "w", "s/bias", "c", "", "six"], ["r"])
    assert lowered.constants["s/bias"].tolist() == [2, 4]
    assert lowered.attributes(last) == {"activation": "LeakyRelu", "activation_alpha": 0.5}
    # Fusing edits copies, so the model is still standard ONNX.
    onnx.checker.check_model(lowered.model, full_check=True)


def test_an_if_that_sees_only_constants_is_folded(tmp_path):
    text = """(float[1] x) => (float[1] y) { z = If(flag) <
        then_branch = a () => (float[1] r) { k = Constant<value=float[1] {1}>()  r = Neg(k) },
        else_branch = b () => (float[1] k) { k = Constant<value=float[1] {9}>() }>
        y = Add(x, z) }"""
    for flag, expected in ((True, -1), (False, 9)):
        model = save_model(tmp_path / f"{flag}.onnx", text, flag=np.array(flag))
        lowered = LoweredGraph(ic.load(model))
        assert lowered.varying == {"x", "y"}
        assert lowered.fold(lowered.nodes[0], lowered.constants) == [expected]
