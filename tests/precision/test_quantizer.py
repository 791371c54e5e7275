"""The quantiser. The reference is the float model in plain onnxruntime."""

import numpy as np
import pytest
from common import (
    save_model,
)
from int8_support import in_onnxruntime, int8_network, picture_tensors, small_net

from infer_cli.precision.calibration import Calibration, Ranges
from infer_cli.precision.layers import layers_of
from infer_cli.precision.layouts import ONNXRUNTIME, OPENVINO
from infer_cli.precision.network import Batch, network_of
from infer_cli.precision.quantizer import Quantizer
from infer_cli.precision.scaling import Equaliser
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve


def scores(network, x):
    return network.on_cpu([network.scores], 1).predict([x])[0]


def test_equalising_changes_nothing_in_float_and_helps_in_int8(tmp_path):
    tensors = picture_tensors()
    exact = in_onnxruntime(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    errors = []
    for amount in (0, 0.5):
        _, quantizer, layers = int8_network(model, tensors[:64], amount)
        np.testing.assert_allclose(scores(quantizer.network([]), tensors), exact, atol=1e-4)
        errors.append(np.abs(scores(quantizer.network(layers), tensors) - exact).mean())
    assert errors[1] < min(errors[0] / 3, 0.2 * exact.std())


@pytest.mark.parametrize("layout", [ONNXRUNTIME, OPENVINO])
def test_any_choice_of_layers_gives_a_sound_model(tmp_path, layout):
    tensors = picture_tensors()
    exact = in_onnxruntime(model := small_net(tmp_path / "m.onnx"), tensors)[0]
    _, quantizer, layers = int8_network(model, tensors[:64], layout=layout)
    assert len(layers) == 5
    for mask in range(1, 32):
        chosen = [layer for number, layer in enumerate(layers) if mask >> number & 1]
        error = np.abs(scores(quantizer.network(chosen), tensors) - exact).mean()
        assert 0 < error < 0.2 * exact.std(), mask


def test_a_channel_that_calibration_found_quiet_is_not_clipped(tmp_path):
    """As in a network's last layers, each image wakes a channel of its own."""
    text = """(float[N,3,16,16] x) => (float[N,3] y) {
        c = Conv(x, w)  r = Relu(c)  d = Conv(r, w)  g = GlobalAveragePool(d)  y = Flatten(g) }"""
    model = save_model(tmp_path / "m.onnx", text, w=np.eye(3, dtype=np.float32)[:, :, None, None])
    images = (
        np.ones((3, 1, 3, 16, 16), np.float32)
        + 8 * np.eye(3, dtype=np.float32)[:, None, :, None, None]
    )
    network = network_of(resolve(ModelOptions(model)))
    seen = Calibration(network, layers_of(network), [Batch(x, 32) for x in images[:2]], 1)
    quantizer = Quantizer(seen, 0.5, lambda: None)
    got = scores(quantizer.network(list(seen.moments)), images[2])
    np.testing.assert_allclose(got.ravel(), [1, 1, 9], atol=0.2)


def test_a_few_channels_that_are_always_huge_do_not_coarsen_the_others():
    """As after a transformer's GELU, where the other channels' sizes vary with the image."""
    random, ranges = np.random.default_rng(0), Ranges(channel_axis=-1)
    for _ in range(2):
        x = random.lognormal(0, 0.5, (1, 1000)).astype(np.float32)
        x[:, :3] = 200
        ranges.add(x)
    scaling = Equaliser([ranges], 0.65, images=32).scaling(ranges)
    assert np.median(scaling.divisors) * scaling.grid.scale < 200 / 255 / 5
    assert (ranges.high / scaling.divisors).max() < 255 * scaling.grid.scale
