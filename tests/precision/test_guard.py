"""The guard. The reference is each network alone in plain onnxruntime."""

import numpy as np
import onnx
import pytest
from common import save_model
from int8_support import RECIPE, in_onnxruntime, int8_network, picture_tensors, small_net

from infer_cli.precision import guard


@pytest.mark.parametrize("any_batch", [True, False])
def test_the_guard_replaces_exactly_the_close_rows(tmp_path, any_batch):
    tensors = picture_tensors()
    exact = in_onnxruntime(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    network, quantizer, layers = int8_network(model, tensors[:64])
    fast = quantizer.network(layers)
    rough = in_onnxruntime(guard.plain(fast), tensors)[0]
    margins = np.diff(np.sort(rough)[:, -2:])[:, 0]
    for threshold in (0.0, float(np.median(margins)), 1e9):
        joined = guard.guarded(network, fast, threshold, 10, any_batch)
        onnx.checker.check_model(joined, full_check=True)
        expected = np.where((margins < threshold)[:, None], exact, rough)
        np.testing.assert_allclose(in_onnxruntime(joined, tensors)[0], expected, atol=1e-5)


def test_a_network_that_ends_in_an_int8_convolution_can_be_guarded(tmp_path):
    """MobileNet V1 ends so. onnxruntime used to abort on loading the guarded model."""
    random, tensors = np.random.default_rng(0), picture_tensors()
    shapes = {"w1": (16, 3, 3, 3), "w2": (10, 16, 1, 1)}
    weights = {name: np.float32(random.normal(size=shape)) for name, shape in shapes.items()}
    text = """(float[N,3,16,16] x) => (float[N,10] y) {
        c = Conv(x, w1)  r = Relu(c)  g = GlobalAveragePool(r)  last = Conv(g, w2)
        y = Flatten(last) }"""
    model = save_model(tmp_path / "m.onnx", text, {"infer_cli.recipe": RECIPE}, **weights)
    network, quantizer, layers = int8_network(model, tensors[:64])
    joined = guard.guarded(network, quantizer.network(layers), 1e9, 10, any_batch=True)
    expected = in_onnxruntime(model, tensors)[0]
    np.testing.assert_allclose(in_onnxruntime(joined, tensors)[0], expected, atol=1e-3)
