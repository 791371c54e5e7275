"""A small network and its images, for the tests of the quantiser and of `optimize`."""

import functools
import json
from collections import namedtuple

import numpy as np
import onnx
import onnxruntime
import pytest
from common import (
    MEAN,
    STD,
    save_model,
)
from PIL import Image

from infer_cli.optimizing import optimizer
from infer_cli.optimizing.images import Images
from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import layers_of
from infer_cli.precision.layouts import ONNXRUNTIME
from infer_cli.precision.network import Batch, network_of
from infer_cli.precision.quantizer import Quantizer
from infer_cli.sources.finder import Finder
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolve import resolve

RECIPE = f'[[step]]\nop="resize"\nsize=[16,16]\n[[step]]\nop="normalize"\nmean={MEAN}\nstd={STD}'


BODY = """
    c1 = Conv<pads=[1,1,1,1]>(x, w1, b1)  r1 = Relu(c1)
    p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r1)
    c2 = Conv<pads=[1,1,1,1], group=2>(p, w2)  s = Add(c2, p)  r2 = Relu(s)
    c3 = Conv<strides=[2,2], auto_pad="SAME_UPPER">(r2, w3)  r3 = Relu(c3)
    g = GlobalAveragePool(r3)  features = Flatten(g)
    wide = MatMul(features, w4)  hidden = Tanh(wide)  logits = Gemm<transB=1>(hidden, w5, b5)
"""


def small_net(path, batch="N", tail="y = Identity(logits)", outputs=None, classes=10):
    """A residual network whose first channels differ in size a thousandfold, as real ones do."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return (random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    sizes = np.geomspace(0.03, 30, 16).astype(np.float32)
    weights = {
        "w1": normal(16, 3, 3, 3) * sizes[:, None, None, None],
        "b1": normal(16) * sizes / 4,
        "w2": normal(16, 8, 3, 3)
        * (sizes[:, None] / sizes.reshape(2, 8).repeat(8, 0))[..., None, None],
        "w3": normal(24, 16, 3, 3) / sizes[:, None, None],
        "w4": normal(24, 24),
        "w5": normal(classes, 24) * 4,
        "b5": normal(classes) / 10,
    }
    outputs = outputs or f"float[{batch},{classes}] y"
    text = f"(float[{batch},3,16,16] x) => ({outputs}) {{ {BODY} {tail} }}"
    labels = json.dumps([f"class {n}" for n in range(classes)])
    return save_model(
        path, text, {"infer_cli.recipe": RECIPE, "infer_cli.labels": labels}, **weights
    )


MOBILE_BODY = """
    stem = Conv<pads=[1,1,1,1]>(x, w1)  a = HardSwish(stem)  narrow = Conv(a, w2)
    wide = Conv(narrow, w3)  s = Sigmoid(wide)  silu = Mul(wide, s)
    depthwise = Conv<pads=[1,1,1,1], group=32>(silu, w4)  d = HardSwish(depthwise)
    mean = GlobalAveragePool(d)  squeezed = Conv(mean, w5)  r = Relu(squeezed)
    excited = Conv(r, w6)  gate = HardSigmoid(excited)  gated = Mul(d, gate)
    projected = Conv(gated, w7)  sum = Add(projected, narrow)
    last = Conv(sum, w8)  g = GlobalAveragePool(last)  y = Flatten(g)
"""


def mobile_net(path):
    """A block of MobileNetV3 and EfficientNet, with both their activations."""
    random = np.random.default_rng(0)
    shapes = [(16, 3, 3), (16, 16, 1), (32, 16, 1), (32, 1, 3)]
    shapes += [(8, 32, 1), (32, 8, 1), (16, 32, 1), (10, 16, 1)]
    weights = {
        f"w{number}": np.float32(random.normal(size=(m, n, k, k)) * 1.5 / np.sqrt(n * k * k))
        for number, (m, n, k) in enumerate(shapes, 1)
    }
    text = f"(float[N,3,16,16] x) => (float[N,10] y) {{ {MOBILE_BODY} }}"
    return save_model(path, text, {"infer_cli.recipe": RECIPE}, **weights)


def in_onnxruntime(model, x):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, {"x": x})


def int8_network(model, tensors, equalisation=0.5, layout=ONNXRUNTIME):
    network = network_of(resolve(ModelOptions(model)))
    layers = layers_of(network)
    calibration = Calibration(network, layers, [Batch(tensors, 64)], 1)
    quantizer = Quantizer(calibration, equalisation, lambda: None, layout)
    return network, quantizer, layers


@functools.cache
def pictures():
    """240 smooth, random pictures of 16 x 16."""
    random = np.random.default_rng(1)
    coarse = (random.integers(0, 256, 3) + random.normal(0, 50, (3, 3, 3)) for _ in range(240))
    return [Image.fromarray(x.clip(0, 255).astype(np.uint8)).resize((16, 16)) for x in coarse]


def picture_tensors():
    """The pictures as `small_net` takes them."""
    return np.float32((np.stack(pictures()) - MEAN) / STD).transpose(0, 3, 1, 2)


Optimized = namedtuple("Optimized", "model summary")


def no_progress(name, total):
    return lambda: None


def optimized(model, photos, goal=0.998, guarded=True, most=100, **options):
    """The result, whether or not it is faster: so small a model never is."""
    spec = resolve(ModelOptions(model, **options))
    images = Images(spec, Finder([str(photos)]).start(), most, 1, no_progress, pytest.fail)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("infer_cli.optimizing.check._LEAST_SECONDS", 0)
        data, summary = optimizer.Optimizer(spec, 1).run(images, goal, guarded, no_progress)
    return Optimized(onnx.load_from_string(data), summary)
