"""Views of device tensors, against NumPy's."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from infer_cli.devices.opencl.executors import CommandQueue
from infer_cli.devices.opencl.tensors import Tensor


@settings(max_examples=200)
@given(
    st.permutations(range(4)),
    st.sampled_from([1, 2, -1]),
    st.permutations([2, 3, 4, 6, 1]),
    st.integers(1, 5),
)
def test_a_reshaped_view_is_numpys(real, order, step, sizes, rank):
    x = (
        np.arange(144 * abs(step), dtype=np.float32)
        .reshape(2, 6, 3, -1)[..., ::step]
        .transpose(order)
    )
    shape = (*sizes[: rank - 1], int(np.prod(sizes[rank - 1 :])))
    view = Tensor.from_array(real, x).reshaped(shape)
    assert (view is not None) == np.shares_memory(x, x.reshape(shape))
    assert view is None or np.array_equal(CommandQueue(real).read(view), x.reshape(shape))
