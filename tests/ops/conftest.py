"""The devices that single operators run on."""

import pytest
from common import need_opencl


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def device(request):
    if request.param == "opencl":
        need_opencl()
    return request.param
