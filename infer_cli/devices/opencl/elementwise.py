"""Element-wise functions, reductions and matrix products, on tensors of any strides."""

from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.devices.opencl.executors import Executor, Launch, pack_axes, require, require_floats
from infer_cli.devices.opencl.reference import FUNCTIONS
from infer_cli.devices.opencl.tensors import Tensor, collapsed

_RESULTS_PER_UNIT = 256  # With fewer, one work-item for each result would leave the device idle.


class Function(NamedTuple):
    """An element-wise function of common.cl, by name, with its two scalar parameters."""

    name: str = "COPY"
    a: float = 0.0
    b: float = 0.0

    @property
    def code(self) -> int:
        return list(FUNCTIONS).index(self.name)

    @property
    def arguments(self) -> tuple[int, float, float]:
        return self.code, float(self.a), float(self.b)


def elementwise(function: Function, operands: Sequence[Tensor], out: Tensor) -> Executor:
    """Configure `out = function(*operands)`, for one to three operands that broadcast to `out`."""
    require_floats(*operands, out)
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
    require_floats(x, out)
    kept = x.transposed([axis for axis in range(len(x.shape)) if axis not in axes])
    reduced, hardware = x.transposed([axis for axis in x.order if axis in axes]), x.hardware
    require(out.is_dense() and out.size == kept.size, f"the result does not fit {list(out.shape)}")
    arguments: list[object] = [out, x, x.start]
    for view in (kept, reduced):
        runs = collapsed(view.shape, view.strides)
        sizes, strides = [size for size, _ in runs], [stride for _, (stride,) in runs]
        arguments += [pack_axes(sizes, 1), pack_axes(strides), view.size]
    arguments += [Function(how).code, float(scale)]
    # A long sum also gets a work-group, since one running total would lose digits.
    max_serial = 128 if out.size < _RESULTS_PER_UNIT * hardware.compute_units else 4096
    lanes = min(hardware.default_group_size, 64) if reduced.size > max_serial else 1
    while hardware.group_limit(kernel := hardware.kernel("reduce", "reduce", LANES=lanes)) < lanes:
        lanes //= 2
    label, group_size = f"reduce {how.lower()}", lanes if lanes > 1 else None
    return Executor(Launch(label, kernel, arguments, out.size * lanes, group_size))


def matmul(a: Tensor, b: Tensor, out: Tensor) -> Executor:
    """Configure `out = a @ b`, for tensors of rank 2 or more. `out` is dense."""
    require_floats(a, b, out)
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
