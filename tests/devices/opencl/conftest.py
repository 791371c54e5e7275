"""The OpenCL device, as it is and with the limits of a small board."""

import copy

import pytest
from common import (
    need_opencl,
)

import infer_cli as ic
from infer_cli.devices.opencl.hardware import open_hardware


@pytest.fixture(scope="module", autouse=True)
def real():
    need_opencl()
    return open_hardware(ic.DeviceInfo("opencl"))


@pytest.fixture(scope="module", params=["as it is", "a small board"])
def hardware(request, real):
    if request.param == "as it is":
        return real
    board = copy.copy(real)
    board.is_gpu, board.compute_units, board.max_group_size, board.local_bytes = True, 2, 24, 1024
    return board
