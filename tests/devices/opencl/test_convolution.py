"""Convolution and pooling, against their references."""

import numpy as np
import opencl_reference as reference
import pytest
from opencl_support import assert_gives, values

from infer_cli.devices.lowering import window
from infer_cli.devices.opencl import convolution
from infer_cli.devices.opencl.arithmetic import Function
from infer_cli.devices.opencl.tensors import CHANNELS_LAST, Tensor
from infer_cli.errors import OperatorError


def channels_last(hardware, x):
    return Tensor.from_array(hardware, x.transpose(CHANNELS_LAST).copy().transpose(0, 3, 1, 2))


def poisoned(hardware, shape):
    return channels_last(hardware, np.full(shape, np.nan, np.float32))


CONVOLUTIONS = {  # Channels in, the weights' shape, and the settings.
    "a stem": (3, (8, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "wider than a tile": (24, (132, 24, 1, 1), {}),
    "odd channels": (8, (5, 8, 3, 2), {"dilations": [2, 3], "pads": [0, 1, 2, 3]}),
    "grouped": (16, (24, 8, 3, 3), {"auto_pad": "SAME_LOWER", "strides": [1, 2]}),
    "depthwise": (6, (12, 1, 3, 5), {"pads": [1, 2, 1, 2], "strides": [2, 1]}),
}


def convolves(hardware, name):
    channels, shape, how = CONVOLUTIONS[name]
    x, weights, bias = values(2, channels, 13, 11), values(*shape), values(shape[0])
    geometry, activation = window(how, x.shape[2:], shape[2:]), Function("CLIP", -1, 6)
    residual = values(2, shape[0], *geometry.outputs, seed=1)
    out, on_device = (
        poisoned(hardware, residual.shape),
        [channels_last(hardware, a) for a in (x, residual)],
    )
    executor = convolution.convolution(
        on_device[0], weights, bias, out, geometry, on_device[1], activation
    )
    assert_gives(
        executor,
        out,
        reference.convolution(x, weights, bias, geometry, residual, activation),
        "sum",
    )


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolving(hardware, name):
    convolves(hardware, name)


@pytest.mark.parametrize("tile", convolution.TILES, ids=str)
@pytest.mark.parametrize("name", ["a stem", "wider than a tile"])
def test_every_tile(real, monkeypatch, tile, name):
    monkeypatch.setattr(convolution, "_candidate_tiles", lambda *given: [tile])
    convolves(real, name)


@pytest.mark.parametrize("how, counts_padding", [("MAX", False), ("ADD", False), ("ADD", True)])
def test_pooling(real, how, counts_padding):
    x = values(2, 5, 10, 9)
    geometry = window(
        {"strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1}, x.shape[2:], [3, 2]
    )
    out = poisoned(real, (2, 5, *geometry.outputs))
    executor = convolution.pool(how, channels_last(real, x), out, geometry, counts_padding)
    assert_gives(executor, out, reference.pool(x, geometry, how, counts_padding), "sum")


def test_the_first_phase_validates_and_allocates_nothing(real):
    x, weights = Tensor.empty(real, (1, 4, 8, 8), order=CHANNELS_LAST), values(4, 4, 1, 1)
    out, geometry = Tensor.empty(real, x.shape, order=CHANNELS_LAST), window({}, [8, 8], [1, 1])
    (launch,) = convolution.convolution(x, weights, values(4), out, geometry).launches
    assert all(memory._buffer is None for memory in launch.memories)
    for wrong in (
        (x, values(4, 3, 1, 1), values(4), out),
        (Tensor.empty(real, x.shape), weights, values(4), out),
        (x, weights, values(4), Tensor.empty(real, (1, 4, 8, 7), order=CHANNELS_LAST)),
        (Tensor.empty(real, x.shape, np.int32, CHANNELS_LAST), weights, values(4), out),
    ):
        with pytest.raises(OperatorError):
            convolution.convolution(*wrong, geometry)
