"""The minimum's kernels, against the reference."""

from opencl_support import assert_gives, values

from infer_cli.devices.opencl import reduce_min, reference
from infer_cli.devices.opencl.tensors import Tensor


def test_the_least_element(hardware):
    x = values(300, 1001)
    for view in (x, x[::-2, 3::5]):
        out = Tensor.empty(hardware, ())
        assert_gives(
            reduce_min.reduce_min(Tensor.from_array(hardware, view), out),
            out,
            reference.reduce_min(view),
            "exact",
        )
