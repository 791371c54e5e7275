"""Functions of up to three broadcast tensors, reductions, and the product of two tensors."""

from collections.abc import Sequence
from typing import NamedTuple

from infer_cli.devices.opencl.executors import (
    Configured,
    Launch,
    axes,
    configured,
    require,
    require_floats,
)
from infer_cli.devices.opencl.tensors import Tensor, collapsed
from infer_cli.devices.opencl.twins import FUNCTIONS

_RESULTS_PER_UNIT = 256  # With fewer, a work-item for each would leave the device idle.


class Function(NamedTuple):
    """One of common.cl's, with its two settings."""

    name: str = "COPY"
    a: float = 0.0
    b: float = 0.0

    @property
    def arguments(self) -> tuple[int, float, float]:
        return list(FUNCTIONS).index(self.name), float(self.a), float(self.b)


def elementwise(function: Function, operands: Sequence[Tensor], out: Tensor) -> Configured:
    require_floats(*operands, out)
    order, hardware = out.order, out.hardware
    tensors = [
        x.broadcast(out.shape).transposed(order)
        for x in (out, *[*operands, operands[0], operands[0]][:3])
    ]
    runs = collapsed(tensors[0].shape, *(x.strides for x in tensors))
    views = (
        part
        for n, x in enumerate(tensors)
        for part in (x, x.start, axes([steps[n] for _, steps in runs]))
    )
    arguments = [*views, axes([size for size, _ in runs], 1), out.size, *function.arguments]
    kernel = hardware.kernel("elementwise", "elementwise")
    return configured(
        Launch(hardware, f"elementwise {function.name.lower()}", kernel, arguments, out.size)
    )


def reduce(how: str, x: Tensor, over: Sequence[int], out: Tensor, scale: float = 1.0) -> Configured:
    """`how` is ADD, MAX or MIN. `out` is dense, and has the other axes."""
    require_floats(x, out)
    kept = x.transposed([axis for axis in range(len(x.shape)) if axis not in over])
    reduced, hardware = x.transposed([axis for axis in x.order if axis in over]), x.hardware
    require(out.is_dense() and out.size == kept.size, f"the result does not fit {list(out.shape)}")
    arguments: list[object] = [out, x, x.start]
    for part in (kept, reduced):
        runs = collapsed(part.shape, part.strides)
        arguments += [axes([n for n, _ in runs], 1), axes([step for _, (step,) in runs]), part.size]
    arguments += [Function(how).arguments[0], float(scale)]
    # A long sum also gets a work-group, since one running total would lose digits.
    few = out.size < _RESULTS_PER_UNIT * hardware.units
    lanes = min(hardware.group, 64) if reduced.size > (128 if few else 4096) else 1
    while (
        hardware.items_for(kernel := hardware.kernel("reduce", "reduce", {"LANES": lanes})) < lanes
    ):
        lanes //= 2
    group = lanes if lanes > 1 else None
    return configured(
        Launch(hardware, f"reduce {how.lower()}", kernel, arguments, out.size * lanes, group)
    )


def matmul(a: Tensor, b: Tensor, out: Tensor) -> Configured:
    """Of ranks from 2. `out` is dense."""
    require_floats(a, b, out)
    require(a.shape[-1] == b.shape[-2], f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    require(
        out.is_dense() and out.shape[-2:] == (a.shape[-2], b.shape[-1]), "the result does not fit"
    )
    rows, columns = (
        x.sliced(axis, slice(1)).broadcast(out.shape) for x, axis in ((a, -1), (b, -2))
    )
    runs = collapsed(out.shape, rows.strides, columns.strides)
    arguments = [
        *(out, a, a.start, axes([steps[0] for _, steps in runs]), a.strides[-1]),
        *(b, b.start, axes([steps[1] for _, steps in runs]), b.strides[-2]),
        *(axes([size for size, _ in runs], 1), out.size, a.shape[-1]),
    ]
    kernel = out.hardware.kernel("matmul", "matmul")
    return configured(Launch(out.hardware, "matmul", kernel, arguments, out.size))
