"""`infer_cli.ops` on both devices. NumPy is the reference."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import infer_cli as ic
from infer_cli import ops

FLOATS = [np.float32, np.float16, ml_dtypes.bfloat16, np.float64]
TYPES = [*FLOATS, np.int8, np.int16, np.int32, np.int64, np.uint8, np.bool_]


def least(device, x):
    queue = ops.Queue(device)
    size, executor = ops.reduce_min(queue.tensor(x), out := queue.empty((), x.dtype))
    executor(queue.workspace(size), queue)
    return queue.read(out)


@pytest.mark.parametrize("dtype", TYPES)
def test_the_least_is_found_wherever_it_is(device, dtype):
    kind = np.dtype(dtype).kind
    limits = np.iinfo(dtype) if kind in "iu" else None if kind == "b" else ml_dtypes.finfo(dtype)
    low, high = (limits.min, limits.max) if limits else (False, True)
    assert least(device, np.array(high, dtype)) == high
    for size in (1, 17, 70_001):
        for place in {0, size // 3, size - 1}:
            (x := np.full(size + 2, high, dtype))[[0, -1]] = low
            assert least(device, x[1:-1]) == high
            x[1 + place] = low
            got = least(device, x[1:-1])
            assert (got.dtype, got) == (np.dtype(dtype), low)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_order_as_numbers_and_nan_wins(device, dtype):
    x = np.random.default_rng(0).normal(size=5000).astype(dtype)
    assert least(device, x) == x.astype(float).min()
    assert least(device, np.array([np.inf, 1, -np.inf], dtype)) == -np.inf
    for nan in (np.nan, -np.nan):
        x[[7, 4321]] = -np.inf, nan
        assert np.isnan(least(device, x))
    zeros = np.array([0.0, -0.0] * 5000, dtype)
    assert len({least(device, zeros).tobytes() for _ in range(10)}) == 1


@settings(max_examples=60)
@given(st.data())
def test_any_rank_and_view(device, data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=10, max_side=3))
    whole = (
        np.random.default_rng(0).permutation(int(np.prod(shape))).astype(np.int32).reshape(shape)
    )
    parts = [
        slice(data.draw(st.integers(0, n - 1)), None, data.draw(st.sampled_from([1, 2, -1])))
        for n in shape
    ]
    view = np.broadcast_to(whole[(..., *parts)].T, (2, *whole[(..., *parts)].T.shape))
    assert least(device, view) == min(view.ravel().tolist())


def test_a_view_is_not_copied(device):
    view = np.zeros((100, 100), np.float32)[::-3, 5:50:2]
    tensor = ops.Queue(device).tensor(view)
    assert tensor is view if device == "cpu" else tensor.strides == (-300, 2)


def test_the_first_phase_fails_with_canns_codes(device):
    queue = ops.Queue(device)
    x, out = queue.tensor(np.ones((2, 3), np.float32)), queue.empty((), np.float32)

    def code(*tensors):
        with pytest.raises(ic.Error) as caught:
            ops.reduce_min(*tensors)
        return caught.value.code

    assert code(None, out) == code(x, None) == 161001
    assert code(x, queue.empty((), np.int32)) == code(x, queue.empty((2,), np.float32)) == 161002
    assert code(queue.tensor(np.ones(3, np.complex64)), queue.empty((), np.complex64)) == 161002
    assert code(queue.tensor(np.ones((0, 3), np.float32)), out) == code([1.0], out) == 161002
    if device == "opencl":
        assert code(x, np.empty((), np.float32)) == 161002
        with pytest.raises(ops.OperatorError, match="the workspace has 0 bytes"):
            ops.reduce_min(x, out)[1](queue.workspace(0), queue)
