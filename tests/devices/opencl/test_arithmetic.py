"""Element-wise functions, reductions and matrix products, against NumPy."""

import numpy as np
import opencl_reference as reference
import pytest
from opencl_support import assert_gives, values

from infer_cli.devices.opencl import arithmetic
from infer_cli.devices.opencl.arithmetic import Function
from infer_cli.devices.opencl.hardware import FUNCTION_CODES
from infer_cli.devices.opencl.tensors import Tensor


@pytest.mark.parametrize("name", FUNCTION_CODES)
def test_each_function(real, name):
    x, y, z = values(5, 40, 3).T * 4, values(40, 1), values(5)[::-1]
    x = np.abs(x) if name in ("LOG", "SQRT", "POW") else x
    x[0, 0, 0] = np.nan
    out = Tensor.empty(real, x.shape, order=(2, 0, 1))
    executor = arithmetic.elementwise(
        Function(name, 0.25, 1.5), [Tensor.from_array(real, a) for a in (x, y, z)], out
    )
    with np.errstate(invalid="ignore"):
        expected = reference.FUNCTIONS[name](x.astype(float), y, z, 0.25, 1.5)
    assert_gives(executor, out, expected, "elementwise")


@pytest.mark.parametrize("how", reference.REDUCTIONS)
@pytest.mark.parametrize("over", [(0,), (1, 2), (0, 2), (0, 1, 2)])
def test_reducing(hardware, how, over):
    x = values(7, 33, 100)[:, ::-1, ::2]
    expected = np.asarray(reference.REDUCTIONS[how](x.astype(float), over))
    out = Tensor.empty(hardware, expected.shape)
    executor = arithmetic.reduce(how, Tensor.from_array(hardware, x), over, out)
    assert_gives(executor, out, expected, "sum" if how == "ADD" else "exact")


def test_the_least_element(hardware):
    x = values(300, 1001)
    for view in (x, x[::-2, 3::5]):
        out = Tensor.empty(hardware, ())
        assert_gives(
            arithmetic.reduce_min(Tensor.from_array(hardware, view), out),
            out,
            np.asarray(view.min()),
            "exact",
        )


def test_multiplying_matrices(real):
    a, b = values(2, 1, 9, 5).swapaxes(2, 3), values(3, 9, 7)
    out = Tensor.empty(real, (2, 3, 5, 7))
    assert_gives(
        arithmetic.matmul(Tensor.from_array(real, a), Tensor.from_array(real, b), out),
        out,
        np.matmul(a, b),
        "sum",
    )
