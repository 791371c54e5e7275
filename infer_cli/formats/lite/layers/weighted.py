"""Layers with weights: convolution and matrix products."""

import math

import numpy as np

from infer_cli.formats.lite.builder import (
    CHANNELS_FIRST,
    FixedBatch,
    Ints,
    LayerBuilder,
    Tensor,
    unsigned,
)
from infer_cli.formats.lite.layers import arithmetic, shapes
from infer_cli.formats.lite.network import Grid
from infer_cli.formats.mindir.operators import windows
from infer_cli.formats.tape import InvalidGraph, Value


def convolve(
    tape: LayerBuilder,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None,
    window: windows.Sliding,
    kernel_order: Ints = CHANNELS_FIRST,
) -> Tensor:
    """Convolve an image. `kernel_order` makes the kernel (outputs, inputs, height, width)."""
    strides = windows.spatial("stride", window.strides, 2)
    dilation = windows.spatial("dilation", window.dilation, 2)
    x, extra = tape.padded.get(x, (x, (0,) * 4)) if window.pads else (x, (0,) * 4)
    image = tape.arranged(x, CHANNELS_FIRST)
    outputs, inputs, *size = kernel.array.transpose(kernel_order).shape
    groups, left_over = divmod(x.shape[3], inputs)
    if left_over or not groups or outputs % groups:
        raise InvalidGraph(f"a kernel of {list(kernel.shape)} does not fit {list(x.shape)}")
    window = windows.Sliding(tuple(size), strides, window.pads, dilation)
    pads = window.pads or windows.pad_same(tape, image, window, None)[1]["pads"]
    pads = [own + more for own, more in zip(pads, extra, strict=True)]
    weights = _weights(tape, x, kernel, kernel_order, bias)
    settings = {"kernel_shape": size, "strides": strides, "dilations": dilation, "pads": pads}
    value = tape.op("Conv", image, *weights, group=groups, **settings)
    return tape.result(value, CHANNELS_FIRST, x.batched)


def dense(
    tape: LayerBuilder, x: Tensor, matrix: Tensor, bias: Tensor | None, matrix_order: Ints = (0, 1)
) -> Tensor:
    """Multiply each row of `x` by a matrix, which `matrix_order` makes (outputs, inputs)."""
    rows = shapes.reshape(tape, x, (-1, matrix.array.transpose(matrix_order).shape[1]))
    weights = _weights(tape, x, matrix, matrix_order, bias)
    value = tape.op("Gemm", tape.arranged(rows, (0, 1)), *weights, transB=1)
    return tape.result(value, (0, 1), x.batched)


def matmul(
    tape: LayerBuilder,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    transpose_a: bool,
    transpose_b: bool,
) -> Tensor:
    a = _swapped(tape, a) if transpose_a else a
    if b.is_constant and b.rank == 2 and (bias is None or bias.is_constant):
        product = dense(tape, a, b, bias, (0, 1) if transpose_b else (1, 0))
        return shapes.reshape(tape, product, (*a.shape[:-1], product.shape[1]))
    b = _swapped(tape, b) if transpose_b else b
    order = tuple(range(rank := max(a.rank, b.rank)))
    a, b = (shapes.with_rank(tape, x, rank) for x in (a, b))
    if batched := a.batched or b.batched:
        size = (a if a.batched else b).shape[0]
        if rank < 3 or any(x.shape[0] != (size if x.batched else 1) for x in (a, b)):
            raise FixedBatch
    value = tape.op("MatMul", tape.arranged(a, order), tape.arranged(b, order))
    product = tape.result(value, order, batched)
    return arithmetic.binary("Add", tape, product, bias) if bias else product


def _swapped(tape: LayerBuilder, x: Tensor) -> Tensor:
    return shapes.transpose(tape, x, [*range(x.rank - 2), -1, -2])


def _weights(
    tape: LayerBuilder, x: Tensor, kernel: Tensor, order: Ints, bias: Tensor | None
) -> list[Value]:
    """Return a layer's kernel and any bias: in integers if its input is, and else in floats."""
    count = kernel.shape[order[0]]
    if bias and math.prod(bias.shape) != count:
        raise InvalidGraph(f"it has {count} outputs, and a bias of {list(bias.shape)}")
    biases = [bias.array.ravel()] if bias else []
    if not (x.grid and kernel.grid and _suits_integer_kernels(kernel.grid, order[0])):
        return [tape.constant(array) for array in (kernel.array.transpose(order), *biases)]
    # A kernel in uint8 is slower than one in int8, but its sums never overflow.
    grid = unsigned(kernel.grid) if tape.unsigned_kernels else kernel.grid
    integers = np.ascontiguousarray(grid.integers(kernel.array).transpose(order))
    sums = Grid(x.grid.scale * grid.scale.ravel(), np.array(0), np.dtype(np.int32))
    return [
        tape.dequantized(integers, grid.scale, grid.zero_point),
        *(tape.dequantized(sums.integers(b), sums.scale, sums.zero_point) for b in biases),
    ]


def _suits_integer_kernels(grid: Grid, output_axis: int) -> bool:
    """Whether a kernel has 8 bits, one zero point, and at most a scale for each output."""
    by_output = not grid.scale.ndim or grid.scale.size == grid.scale.shape[output_axis]
    is_plain = bool(grid.scale.all() and np.ptp(grid.zero_point) == 0)
    return grid.dtype.itemsize == 1 and by_output and is_plain
