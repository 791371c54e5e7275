"""The least element of a tensor of any type, rank and strides."""

import numpy as np

from infer_cli.devices.opencl.checks import check_reduce_min
from infer_cli.devices.opencl.executors import WORKSPACE, Configured, Launch, configured, require
from infer_cli.devices.opencl.tensors import Tensor, collapsed

_GROUPS_PER_UNIT = 16
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_INFINITIES = {
    "float16": 0x7C00,
    "bfloat16": 0x7F80,
    "float32": 0x7F80 << 16,
    "float64": 0x7FF << 52,
}


def reduce_min(x: Tensor, out: Tensor) -> Configured:
    check_reduce_min(x, out)
    hardware, width, unsigned = x.hardware, x.dtype.itemsize, x.dtype.kind in "ub"
    require(hardware.has_long, f"{hardware.name} has no 64-bit integers")
    suffix = "L" * (width == 8)
    defines: dict[str, object] = {"T": "u" * unsigned + _INTEGERS[width]}
    defines["GREATEST"] = f"{2 ** (8 * width - (not unsigned)) - 1}{suffix}"
    if x.dtype.name in _INFINITIES:
        defines["INFINITE"] = f"{_INFINITIES[x.dtype.name]}{suffix}"

    # Order does not matter, so every axis can run forwards, and a broadcast one can go.
    steps = [(abs(step), size) for step, size in zip(x.strides, x.shape) if step]
    start = x.start + sum(step * (size - 1) for step, size in zip(x.strides, x.shape) if step < 0)
    steps.sort(reverse=True)
    runs = collapsed([size for _, size in steps], [step for step, _ in steps]) or [(1, (1,))]
    count, together = int(np.prod([size for size, _ in runs])), runs == [(runs[0][0], (1,))]

    name, group = "min_of_stretches" if together else "min_of_view", hardware.group
    while True:
        first, last = (
            hardware.kernel("reduce_min", n, defines | {"GROUP": group})
            for n in (name, "min_of_keys")
        )
        if min(map(hardware.items_for, (first, last))) >= group:
            break
        group //= 2
    groups = min(_GROUPS_PER_UNIT * hardware.units, -(-count // (16 * group)))
    view = Tensor.of(hardware, np.array([(size, step) for size, (step,) in runs], np.int64))
    extent = [np.int64(start + count)] if together else [np.int64(count), view, len(runs)]
    return configured(
        Launch(
            hardware, name, first, [WORKSPACE, x, np.int64(start), *extent], groups * group, group
        ),
        Launch(
            hardware,
            "min_of_keys",
            last,
            [out, np.int64(out.start), WORKSPACE, groups],
            group,
            group,
        ),
        workspace_size=groups * width,
    )
