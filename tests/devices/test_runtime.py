"""Workarounds for bugs in onnxruntime."""

import numpy as np
import pytest
from common import save_model

import infer_cli as ic

pytestmark = pytest.mark.usefixtures("color_default")


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_padding_before_pooling_stays_zeros(pool):
    """onnxruntime 1.24 would fold it into the pooling, whose own padding is not zeros."""
    text = f"""(float[1,1,2,2] x) => (float[1,1,2,2] y) {{
        padded = Pad(x, pads)  y = {pool}<kernel_shape=[2,2]>(padded) }}"""
    save_model("m.onnx", text, pads=np.array([0, 0, 0, 0, 0, 0, 1, 1]))
    (y,) = ic.Model.build(ic.load("m.onnx")).predict([np.full((1, 1, 2, 2), -4.0)])
    assert y.ravel().tolist() == ([-4, 0, 0, 0] if pool == "MaxPool" else [-4, -2, -2, -1])
