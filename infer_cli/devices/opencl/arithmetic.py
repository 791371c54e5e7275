"""Element-wise functions, reductions and matrix products, on tensors of any strides."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from infer_cli.devices.opencl import executors
from infer_cli.devices.opencl.executors import WORKSPACE, Executor, Launch, pack_axes, require
from infer_cli.devices.opencl.hardware import FUNCTION_CODES
from infer_cli.devices.opencl.tensors import Tensor, collapsed
from infer_cli.errors import OperatorError
from infer_cli.formats.graph import shape_text

MIN_TYPES = "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 bool".split()
_GROUPS_PER_UNIT = 16
_INTEGER_TYPES = {1: "char", 2: "short", 4: "int", 8: "long"}
_FRACTION_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
_RESULTS_PER_UNIT = 256  # With fewer, one work-item for each result would leave the device idle.


class Function(NamedTuple):
    """An element-wise function of common.cl, by name, with its two scalar parameters."""

    name: str = "COPY"
    a: float = 0.0
    b: float = 0.0

    @property
    def arguments(self) -> tuple[int, float, float]:
        return FUNCTION_CODES[self.name], float(self.a), float(self.b)


def elementwise(function: Function, operands: Sequence[Tensor], out: Tensor) -> Executor:
    """Configure `out = function(*operands)`, for one to three operands that broadcast to `out`."""
    executors.require_floats(*operands, out)
    three_operands = [*operands, operands[0], operands[0]][:3]  # The kernel always reads three.
    views = [x.broadcast(out.shape).transposed(out.order) for x in (out, *three_operands)]
    runs = collapsed(views[0].shape, *(view.strides for view in views))
    arguments: list[object] = []
    for number, view in enumerate(views):
        arguments += [view, view.start, pack_axes([strides[number] for _, strides in runs])]
    arguments += [pack_axes([size for size, _ in runs], 1), out.size, *function.arguments]
    kernel = out.hardware.kernel("elementwise", "elementwise")
    return Executor(Launch(f"elementwise {function.name.lower()}", kernel, arguments, out.size))


def reduce(how: str, x: Tensor, axes: Sequence[int], out: Tensor, scale: float = 1.0) -> Executor:
    """Configure a reduction by ADD, MAX or MIN. `out` is dense, and has the remaining axes."""
    executors.require_floats(x, out)
    kept = x.transposed([axis for axis in range(len(x.shape)) if axis not in axes])
    reduced, hardware = x.transposed([axis for axis in x.order if axis in axes]), x.hardware
    require(out.is_dense() and out.size == kept.size, f"the result does not fit {list(out.shape)}")
    arguments: list[object] = [out, x, x.start]
    for view in (kept, reduced):
        runs = collapsed(view.shape, view.strides)
        sizes, strides = [size for size, _ in runs], [stride for _, (stride,) in runs]
        arguments += [pack_axes(sizes, 1), pack_axes(strides), view.size]
    arguments += [FUNCTION_CODES[how], float(scale)]
    # A long sum also gets a work-group, since one running total would lose digits.
    max_serial = 128 if out.size < _RESULTS_PER_UNIT * hardware.compute_units else 4096
    lanes = min(hardware.default_group_size, 64) if reduced.size > max_serial else 1
    while hardware.group_limit(kernel := hardware.kernel("reduce", "reduce", LANES=lanes)) < lanes:
        lanes //= 2
    label, group_size = f"reduce {how.lower()}", lanes if lanes > 1 else None
    return Executor(Launch(label, kernel, arguments, out.size * lanes, group_size))


def check_reduce_min(x: Any, out: Any) -> None:
    executors.require_tensors(x, out)
    if x.dtype.name not in MIN_TYPES or not x.dtype.isnative:
        hint = f"it takes {', '.join(MIN_TYPES)}"
        raise OperatorError(f"reduce-min takes no {x.dtype}", hint=hint)
    require(out.dtype == x.dtype, f"the output is {out.dtype}, but the input is {x.dtype}")
    x_shape, out_shape = shape_text(x.shape), shape_text(out.shape)
    require(out.shape in ((), (1,)), f"the output has shape {out_shape}, and not [] or [1]")
    require(math.prod(x.shape), f"an empty tensor, of shape {x_shape}, has no least element")


def reduce_min(x: Tensor, out: Tensor) -> Executor:
    """Configure the minimum of a whole tensor, of any type. reduce_min.cl explains the method."""
    check_reduce_min(x, out)
    hardware, width, unsigned = x.hardware, x.dtype.itemsize, x.dtype.kind in "ub"
    require(hardware.has_int64, f"{hardware.name} has no 64-bit integers")
    prefix, value_bits = ("u", 8 * width) if unsigned else ("", 8 * width - 1)
    suffix = "L" if width == 8 else ""
    defines = {"T": prefix + _INTEGER_TYPES[width], "GREATEST": f"{2**value_bits - 1}{suffix}"}
    if fraction_bits := _FRACTION_BITS.get(x.dtype.name):  # Infinity sets only the exponent's bits.
        defines["INFINITE"] = f"{2**value_bits - 2**fraction_bits}{suffix}"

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


def matmul(a: Tensor, b: Tensor, out: Tensor) -> Executor:
    """Configure `out = a @ b`, for tensors of rank 2 or more. `out` is dense."""
    executors.require_floats(a, b, out)
    require(a.shape[-1] == b.shape[-2], f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    fits = out.is_dense() and out.shape[-2:] == (a.shape[-2], b.shape[-1])
    require(fits, "the result does not fit")
    row_starts = a.sliced(-1, slice(1)).broadcast(out.shape)
    column_starts = b.sliced(-2, slice(1)).broadcast(out.shape)
    runs = collapsed(out.shape, row_starts.strides, column_starts.strides)
    arguments = [out, a, a.start, pack_axes([strides[0] for _, strides in runs]), a.strides[-1]]
    arguments += [b, b.start, pack_axes([strides[1] for _, strides in runs]), b.strides[-2]]
    arguments += [pack_axes([size for size, _ in runs], 1), out.size, a.shape[-1]]
    return Executor(Launch("matmul", out.hardware.kernel("matmul", "matmul"), arguments, out.size))
