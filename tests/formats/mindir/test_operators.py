"""The converters, with other arguments than ordinary networks use."""

import numpy as np
import pytest
from common import DATA
from mindir_writer import Writer
from model_checks import check_export, refusal

import infer_cli as ic


@pytest.mark.parametrize("path", sorted(DATA.glob("mindir_cases/*.mindir")), ids=lambda p: p.stem)
def test_operators_with_other_arguments(path):
    check_export(path)


def test_operators_that_only_accelerators_run(tmp_path):
    """MindSpore has no CPU kernel for these, so the expected values come from NumPy."""
    rng = np.random.default_rng(0)
    x, dense, deep = (
        rng.normal(size=s).astype("f4") for s in [(1, 4, 4, 3), (5, 2, 2, 3), (2, 4, 1, 1)]
    )
    net = Writer(x.shape)
    last = {"format": "NHWC"}
    conv = net.node("Conv2D", b"x", net.weight(dense), stride=(1, 1, 2, 2), **last)
    outputs = [
        net.node("BiasAdd", conv, net.weight(np.arange(5)), **last),
        net.node("MaxPool", b"x", kernel_size=(1, 2, 2, 1), strides=(1, 2, 2, 1), **last),
        net.node("DepthwiseConv2dNative", b"x", net.weight(deep), stride=(1, 1, 1, 1), mode=3),
    ]
    statistics = [net.weight(np.full(4, value)) for value in (2, 1, 9, 9)]
    normalised = net.node("InstanceNorm", b"x", *statistics, epsilon=0.5)
    outputs.append(net.node("TupleGetItem", normalised, net.constant(0)))
    path = net.save(tmp_path / "m.mindir", net.node("MakeTuple", *outputs))
    blocks = x.reshape(1, 2, 2, 2, 2, 3)
    expected = [
        np.einsum("nyaxbc,oabc->nyxo", blocks, dense) + np.arange(5),
        blocks.max((2, 4)),
        np.einsum("nchw,mc->ncmhw", x, deep[:, :, 0, 0]).reshape(1, 8, 4, 3),
        (x - x.mean((2, 3), keepdims=True)) / np.sqrt(x.var((2, 3), keepdims=True) + 0.5) * 2 + 1,
    ]
    for got, want in zip(ic.Model.build(ic.load(path)).predict([x]), expected, strict=True):
        np.testing.assert_allclose(got, want, 0, 1e-5)


@pytest.mark.parametrize(
    "attribute",
    [
        {"pad_mode": "circular"},
        {"format": "NC1HWC0"},
        {"mode": 2},
        {"stride": (1, 1, 0, 1)},
        {"novel": 1},
    ],
)
def test_an_attribute_that_is_not_handled_is_an_error(attribute, tmp_path):
    net = Writer((1, 3, 4, 4))
    last = net.node(
        "Conv2D", b"x", net.weight(np.ones((2, 3, 1, 1))), **{"stride": (1,)} | attribute
    )
    message = refusal(net.save(tmp_path / "m.mindir", last))
    assert "Default/layer0/Conv2D-op" in message
    assert f"{next(iter(attribute))} = " in message


@pytest.mark.parametrize("batch_dims", [2, -2, 2**31, 2**62, -(2**31), -(2**63)])
def test_a_gather_with_impossible_batch_dims_is_refused(batch_dims, tmp_path):
    net = Writer((2, 3))
    last = net.node("Gather", b"x", net.constant((0, 1)), net.constant(1), batch_dims=batch_dims)
    assert f"batch_dims = {batch_dims} " in refusal(net.save(tmp_path / "m.mindir", last))
