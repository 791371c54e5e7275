"""Compiling and caching kernels."""

import pytest

import infer_cli as ic
from infer_cli.devices.opencl.hardware import Hardware


def test_programs_are_compiled_once_for_a_device_and_driver(real, cache_folder):
    def entries(name=real.name):
        (fresh := Hardware(real.device)).name = name
        fresh.kernel("matmul", "matmul")
        return {path: path.stat().st_ino for path in cache_folder.rglob("program.bin")}

    assert len(first := entries()) == 1
    assert entries() == first
    assert len(entries("the same with a newer driver")) == 2
    with pytest.raises(ic.DeviceError, match=r"(?s)does not compile.*nonsense"):
        real.kernel("reduce", "reduce", LANES="1\n#error nonsense")
