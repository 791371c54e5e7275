"""The FFT kernels, against the reference."""

import numpy as np
import pytest
from opencl_support import assert_gives, values

from infer_cli.devices.opencl import fft
from infer_cli.devices.opencl.tensors import Tensor


@pytest.mark.parametrize("length", [1, 2, 8, 32, 512, 4096, 1 << 17])
@pytest.mark.parametrize("inverse", [False, True])
def test_transforming(hardware, length, inverse):
    x = values(3, 2 * length).view(np.complex64)
    out, expected = Tensor.empty(hardware, x.shape, x.dtype), fft.fft_on_cpu(x, inverse)
    np.testing.assert_allclose(
        expected, (np.fft.ifft if inverse else np.fft.fft)(x.astype(complex)), atol=1e-9
    )
    assert_gives(fft.fft(Tensor.from_array(hardware, x), out, inverse), out, expected, "fft")
