"""A small network and its images, for the tests of the quantiser and of `optimize`."""

import functools
import json

import numpy as np
import onnx
import onnxruntime
from common import (
    MEAN,
    STD,
    save_model,
)
from PIL import Image

from infer_cli.precision.calibration import Calibration
from infer_cli.precision.layers import layers_of
from infer_cli.precision.network import Batch, network_of
from infer_cli.precision.quantizer import Quantizer
from infer_cli.spec.options import ModelOptions
from infer_cli.spec.resolver import resolve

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


def in_onnxruntime(model, x):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(source).run(None, {"x": x})


def int8_network(model, tensors, equalisation=0.5):
    network = network_of(resolve(ModelOptions(model)))
    layers = layers_of(network)
    calibration = Calibration(network, layers, [Batch(tensors, 64)], 1)
    quantizer = Quantizer(calibration, equalisation, lambda: None)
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
