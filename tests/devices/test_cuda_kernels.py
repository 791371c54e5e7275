"""Our own float16 kernels, beside NumPy and onnxruntime."""

import numpy as np
import pytest
from common import save_model
from cuda_support import CPU

import infer_cli as ic

pytest.importorskip("torch")


@pytest.fixture
def launched(gpu, monkeypatch):
    """The names of the kernels that have run."""
    from infer_cli.devices.cuda import kernels

    names, launch = [], kernels._launch

    def recording(kernel, *arguments, **settings):
        names.append(kernel)
        launch(kernel, *arguments, **settings)

    monkeypatch.setattr(kernels, "_launch", recording)
    return names


def halves(shape, seed, mean=0):
    return np.float32(np.float16(np.random.default_rng(seed).normal(mean, size=shape)))


def on(context, path, x):
    return ic.Model.build(ic.load(path), context).predict([x])[0]


@pytest.mark.parametrize("width", [8, 24, 96, 200, 768, 4104])
@pytest.mark.parametrize("mean", [0, 300])
def test_layer_norm_is_right_to_the_last_bit_or_so(launched, tmp_path, width, mean):
    x, scale, shift = halves((37, width), 0, mean), halves(width, 1), halves(width, 2)
    text = f"""(float[37,{width}] x) => (float[37,{width}] y) {{
        y = LayerNormalization<epsilon=0.25>(x, scale, shift) }}"""
    got = on(ic.Context("cuda"), save_model(tmp_path / "m.onnx", text, scale=scale, shift=shift), x)
    wide = np.float64(x)
    plain = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 0.25)
    np.testing.assert_allclose(got, plain * scale + shift, 1e-3, 2e-4)
    assert launched == ["layer_norm"]


def test_layer_norm_reads_a_view_that_starts_within_a_group(launched, tmp_path):
    text = """(float[1,19] x) => (float[1,16] y) {
        v = Slice(x, three, end, one)  y = LayerNormalization(v, scale, scale) }"""
    places = {"three": np.array([3]), "end": np.array([19]), "one": np.array([1])}
    path, x = (
        save_model(tmp_path / "m.onnx", text, scale=halves(16, 1), **places),
        halves((1, 19), 0),
    )
    np.testing.assert_allclose(on(ic.Context("cuda"), path, x), on(CPU, path, x), 1e-3, 2e-4)
    assert launched == ["layer_norm"]


def test_a_tiny_class_token_leaves_the_others_in_float16(launched, tmp_path):
    text = """(float[3,16] x) => (float[4,16] y) {
        tokens = Concat<axis=0>(token, x)  y = LayerNormalization(tokens, scale, scale) }"""
    weights = {"token": halves((1, 16), 2) * 1e-6, "scale": halves(16, 1)}
    path, x = save_model(tmp_path / "m.onnx", text, **weights), halves((3, 16), 0)
    np.testing.assert_allclose(on(ic.Context("cuda"), path, x), on(CPU, path, x), 1e-3, 2e-4)
    assert launched == ["layer_norm"]


POOLS = {
    "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]": ["max_pool"],
    "kernel_shape=[3,3], strides=[2,2], ceil_mode=1": ["max_pool"],
    "kernel_shape=[3,3], pads=[2,0,1,2]": ["max_pool"],
    'kernel_shape=[2,2], strides=[2,2], auto_pad="SAME_UPPER"': ["max_pool"],
    "kernel_shape=[2,3]": [],
    "kernel_shape=[2,2], strides=[1,2]": [],
    "kernel_shape=[2,2], dilations=[2,2]": [],
}


def pooling(folder, settings):
    text = f"(float[3,24,11,14] x) => (float[3,24,h,w] y) {{ y = MaxPool<{settings}>(x) }}"
    return save_model(folder / "m.onnx", text)


@pytest.mark.parametrize("settings", POOLS)
def test_max_pool_is_exact(launched, tmp_path, settings):
    path, x = pooling(tmp_path, settings), halves((3, 24, 11, 14), 0, mean=-2)
    np.testing.assert_array_equal(on(ic.Context("cuda"), path, x), on(CPU, path, x))
    assert launched == POOLS[settings]


def test_max_pool_keeps_a_nan(launched, tmp_path):
    x = halves((3, 24, 11, 14), 0)
    x[1, 9, 2, 4] = np.nan
    y = on(ic.Context("cuda"), pooling(tmp_path, "kernel_shape=[2,2], strides=[2,2]"), x)
    assert np.argwhere(np.isnan(y)).tolist() == [[1, 9, 1, 2]] and launched == ["max_pool"]


DEPTHWISE = [
    (3, "pads=[1,1,1,1]", ["depthwise"]),
    (3, 'strides=[2,2], auto_pad="SAME_UPPER"', ["depthwise"]),
    (3, "pads=[4,0,0,5]", ["depthwise"]),
    (5, "strides=[2,2], pads=[2,2,2,2]", ["depthwise"]),
    (7, "pads=[3,3,3,3]", ["depthwise"]),
    (3, "dilations=[2,2]", []),
    (9, "pads=[4,4,4,4]", []),
]


@pytest.mark.parametrize("side, settings, expected", DEPTHWISE)
@pytest.mark.parametrize("weights", ["taps", "taps, bias"])
def test_depthwise_convolutions(launched, tmp_path, side, settings, expected, weights):
    text = f"""(float[3,24,11,14] x) => (float[3,24,h,w] y) {{
        y = Conv<group=24, {settings}>(x, {weights}) }}"""
    taps, bias, x = halves((24, 1, side, side), 1), halves(24, 2), halves((3, 24, 11, 14), 0)
    path, tolerance = save_model(tmp_path / "m.onnx", text, taps=taps, bias=bias), 1e-3
    tolerance = tolerance if expected else 2e-2  # PyTorch rounds before it adds the bias.
    np.testing.assert_allclose(on(ic.Context("cuda"), path, x), on(CPU, path, x), *[tolerance] * 2)
    assert launched == expected


@pytest.mark.parametrize("channels, biases", [(1, 8), (2, 24)])
def test_depthwise_weights_of_a_wrong_size_are_an_error(launched, tmp_path, channels, biases):
    text = "(float[1,24,5,5] x) => (float[1,24,3,3] y) { y = Conv<group=24>(x, taps, bias) }"
    weights = {"taps": halves((24, channels, 3, 3), 1), "bias": halves(biases, 2)}
    path = save_model(tmp_path / "m.onnx", text, **weights)
    with pytest.raises(ic.DeviceError):
        on(ic.Context("cuda"), path, halves((1, 24, 5, 5), 0))
    assert not launched
