"""The helpers for arrays."""

import numpy as np
import pytest

from infer_cli.support.arrays import stacked


@pytest.fixture
def parts():
    """As a worker's samples are: views of one buffer of bytes."""
    buffer = np.arange(30, dtype=np.float32).view(np.uint8).copy()
    return [
        buffer[start : start + 24].view(np.float32).reshape(2, 3) for start in range(0, 120, 24)
    ]


def test_neighbours_are_stacked_without_a_copy(parts):
    result = stacked(parts[1:4])
    assert np.array_equal(result, np.stack(parts[1:4])) and np.shares_memory(result, parts[1])


@pytest.mark.parametrize("order", [(1, 0), (0, 2), (3, 4, 4), (4, 4)])
def test_any_other_order_is_stacked_too(parts, order):
    chosen = [parts[number] for number in order]
    assert np.array_equal(stacked(chosen), np.stack(chosen))


def test_views_with_other_strides_and_arrays_of_their_own_are_stacked(parts):
    for arrays in ([part.T for part in parts], [parts[0], parts[1].copy()]):
        assert np.array_equal(stacked(arrays), np.stack(arrays))
