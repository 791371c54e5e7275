"""Running one OpenCL operator and comparing it with its reference."""

import numpy as np
import opencl_reference as reference

from infer_cli.devices.opencl.executors import CommandQueue
from infer_cli.devices.opencl.tensors import Memory


def values(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def assert_gives(executor, out, expected, tolerance):
    hardware, queue = out.hardware, CommandQueue(out.hardware)
    for launch in executor.launches:
        assert launch._sizes[1][0] <= hardware.max_group_size
        assert (
            launch._kernel.get_work_group_info(0x11B2, hardware.device) <= hardware.local_bytes + 16
        )
    executor(Memory(hardware, executor.workspace_size), queue)
    peak = np.abs(expected[np.isfinite(expected)]).max()
    np.testing.assert_allclose(queue.read(out), expected, 0, reference.TOLERANCES[tolerance] * peak)
