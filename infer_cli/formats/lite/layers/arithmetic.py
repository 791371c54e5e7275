"""Element-wise layers, activations, reductions and normalisation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from infer_cli.formats.lite.builder import FixedBatch, LayerBuilder, Tensor, unsigned
from infer_cli.formats.lite.layers import shapes
from infer_cli.formats.lite.network import Grid, Weight
from infer_cli.formats.tape import Value, ints


def unary(
    operator: str, tape: LayerBuilder, x: Tensor, *operands: float, **settings: Any
) -> Tensor:
    """Apply an operator to each element, which needs no particular layout."""
    return replace(x, value=tape.op(operator, x.value, *operands, **settings), grid=None)


def elementwise(operator: str) -> Callable[..., Tensor]:
    """Return the layer that applies an operator of one input. Its options are the attributes."""
    return lambda tape, x, **settings: unary(operator, tape, x, **settings)


def binary(operator: str, tape: LayerBuilder, a: Tensor, b: Tensor) -> Tensor:
    """Apply an operator with broadcasting, in the layout of the larger operand."""
    rank = max(a.rank, b.rank)
    a, b = (shapes.with_rank(tape, x, rank) for x in (a, b))
    leader = max(a, b, key=lambda x: (x.batched, not x.is_constant, math.prod(x.shape)))
    if leader.batched:
        size = leader.shape[leader.order[0]]
        if any(x.shape[leader.order[0]] != (size if x.batched else 1) for x in (a, b)):
            raise FixedBatch
    value = tape.op(operator, *(_operand(tape, x, leader) for x in (a, b)))
    return tape.result(value, leader.order, leader.batched)


def _operand(tape: LayerBuilder, x: Tensor, leader: Tensor) -> Value:
    """Arrange an operand. A constant stays in integers if the layer computes in them."""
    value = tape.arranged(x, leader.order)
    if value.constant is None or leader.is_constant or not (leader.grid and x.grid):
        return value
    if x.grid.scale.ndim or x.grid.dtype.itemsize > 1:
        return value
    grid = unsigned(x.grid)
    return tape.dequantized(grid.integers(value.constant), grid.scale, grid.zero_point)


def add_all(tape: LayerBuilder, *terms: Tensor) -> Tensor:
    return reduce(partial(binary, "Add", tape), terms)


def square(tape: LayerBuilder, x: Tensor) -> Tensor:
    return replace(x, value=tape.op("Mul", x.value, x.value), grid=None)


def squared_difference(tape: LayerBuilder, a: Tensor, b: Tensor) -> Tensor:
    return square(tape, binary("Sub", tape, a, b))


def rsqrt(tape: LayerBuilder, x: Tensor) -> Tensor:
    return unary("Reciprocal", tape, unary("Sqrt", tape, x))


def identity(tape: LayerBuilder, x: Tensor) -> Tensor:
    return x


def cast(tape: LayerBuilder, x: Tensor, *, dtype: np.dtype[Any]) -> Tensor:
    """Cast, except that all floats are computed in float32."""
    return replace(
        x, value=tape.cast(x.value, np.float32 if dtype.kind == "f" else dtype), grid=None
    )


def clip(tape: LayerBuilder, x: Tensor, *, low: float, high: float) -> Tensor:
    """Clip a tensor, unless it is quantised to a range that has done so already."""
    if x.grid and _is_within(x.grid, low, high):
        return x
    if (low, high) == (0, math.inf):
        return unary("Relu", tape, x)
    return unary("Clip", tape, x, low, high)


def _is_within(grid: Grid, low: float, high: float) -> bool:
    if grid.scale.ndim:
        return False
    (lowest, highest), slack = grid.bounds, float(grid.scale) / 2
    return low - slack < lowest and highest < high + slack


def gelu(tape: LayerBuilder, x: Tensor, *, approximate: bool) -> Tensor:
    return unary("Gelu", tape, x, approximate="tanh" if approximate else "none")


def across(operator: str, tape: LayerBuilder, x: Tensor, *, axis: int = -1) -> Tensor:
    """Apply Softmax or LogSoftmax."""
    value = tape.op(operator, tape.arranged(x), axis=x.working_axis(axis))
    return tape.result(value, x.order, x.batched)


def reduction(
    operator: str, tape: LayerBuilder, x: Tensor, axes: Sequence[int], keep_dims: bool
) -> Tensor:
    if not axes:
        return x
    places = sorted({x.working_axis(axis) for axis in axes})
    if operator == "ReduceMean" and x.rank == 4 and places == [2, 3]:
        value = tape.op("GlobalAveragePool", tape.arranged(x))
    else:
        value = tape.op(operator, tape.arranged(x), ints(*places))
    result = tape.result(value, x.order, x.batched)
    return result if keep_dims else shapes.squeeze(tape, result, axes)


def arg_max(tape: LayerBuilder, x: Tensor, axis: int, keep_dims: bool) -> Tensor:
    value = tape.op("ArgMax", tape.arranged(x), axis=x.working_axis(axis))
    result = tape.result(value, x.order, x.batched)
    return result if keep_dims else shapes.squeeze(tape, result, [axis])


def l2_normalize(tape: LayerBuilder, x: Tensor, axes: Sequence[int], least: float) -> Tensor:
    """Divide by the length along some axes, or by `least` if that is more."""
    length = unary("Sqrt", tape, reduction("ReduceSum", tape, square(tape, x), axes, True))
    return binary("Div", tape, x, unary("Max", tape, length, least))


def scale_and_shift(tape: LayerBuilder, x: Tensor, scale: Tensor, shift: Tensor | None) -> Tensor:
    scaled = binary("Mul", tape, x, scale)
    return binary("Add", tape, scaled, shift) if shift else scaled


def batch_norm(tape: LayerBuilder, x: Tensor, *weights: Tensor, epsilon: float) -> Tensor:
    """Normalise the last axis. The weights are a mean and a variance, after any gamma and beta."""
    *affine, mean, variance = (weight.array.ravel().astype(np.float64) for weight in weights)
    gamma, beta = affine or (1, 0)
    scale = gamma / np.sqrt(variance + epsilon)
    return scale_and_shift(tape, x, *(tape.weight(Weight(w)) for w in (scale, beta - mean * scale)))


Activation = Callable[[LayerBuilder, Tensor], Tensor]

RELU: Activation = partial(clip, low=0, high=math.inf)
RELU6: Activation = partial(clip, low=0, high=6)
RELU1: Activation = partial(clip, low=-1, high=1)


def fused(tape: LayerBuilder, x: Tensor, activation: Activation, grid: Grid | None) -> Tensor:
    """Apply a layer's own activation.

    One that only clips comes after the rounding to `grid`. That gives the same values, and leaves
    nothing between the layer and its QuantizeLinear.
    """
    return activation(tape, tape.rounded(x, grid) if activation in (RELU, RELU6, RELU1) else x)
