"""The minimum of a tensor of any type, rank and strides. reduce_min.cl explains the method."""

import math

import numpy as np

from infer_cli.devices.opencl.checks import check_reduce_min
from infer_cli.devices.opencl.executors import WORKSPACE, Executor, Launch, require
from infer_cli.devices.opencl.tensors import Tensor, collapsed

_GROUPS_PER_UNIT = 16
_INTEGER_TYPES = {1: "char", 2: "short", 4: "int", 8: "long"}
_INFINITY_BITS = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF << 52,
}


def reduce_min(x: Tensor, out: Tensor) -> Executor:
    """Configure two kernels: one finds each work-group's minimum, and one the minimum of those."""
    check_reduce_min(x, out)
    hardware, width, unsigned = x.hardware, x.dtype.itemsize, x.dtype.kind in "ub"
    require(hardware.has_int64, f"{hardware.name} has no 64-bit integers")
    prefix, value_bits = ("u", 8 * width) if unsigned else ("", 8 * width - 1)
    suffix = "L" if width == 8 else ""
    defines = {"T": prefix + _INTEGER_TYPES[width], "GREATEST": f"{2**value_bits - 1}{suffix}"}
    if x.dtype.name in _INFINITY_BITS:
        defines["INFINITE"] = f"{_INFINITY_BITS[x.dtype.name]}{suffix}"

    # Order does not matter, so every axis can run forwards, and a broadcast one can be dropped.
    axes = sorted(((abs(step), n) for step, n in zip(x.strides, x.shape) if step), reverse=True)
    start = x.start + sum(step * (size - 1) for step, size in zip(x.strides, x.shape) if step < 0)
    runs = collapsed([size for _, size in axes], [step for step, _ in axes]) or [(1, (1,))]
    count = math.prod(size for size, _ in runs)
    contiguous = runs == [(count, (1,))]

    name, group = "min_of_stretches" if contiguous else "min_of_view", hardware.default_group_size
    while True:
        first = hardware.kernel("reduce_min", name, GROUP=group, **defines)
        second = hardware.kernel("reduce_min", "min_of_keys", GROUP=group, **defines)
        if min(hardware.group_limit(first), hardware.group_limit(second)) >= group:
            break
        group //= 2
    groups = min(_GROUPS_PER_UNIT * hardware.compute_units, -(-count // (16 * group)))
    view = Tensor.from_array(hardware, np.array([(n, step) for n, (step,) in runs], np.int64))
    extent = [np.int64(start + count)] if contiguous else [np.int64(count), view, len(runs)]
    return Executor(
        Launch(name, first, [WORKSPACE, x, np.int64(start), *extent], groups * group, group),
        Launch("min_of_keys", second, [out, np.int64(out.start), WORKSPACE, groups], group, group),
        workspace_size=groups * width,
    )
