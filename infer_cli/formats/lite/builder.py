"""The tape that layers write on, and `Tensor`, which lets ONNX's layout differ from the file's.

Three things are tracked for each tensor:

- Its layout. A transpose or a reshape only changes the bookkeeping. Data moves when a layer asks
  for an order that the tensor is not in, so it stays channels first between convolutions.
- Its grid. Every value is a real number, and a quantised one has passed through QuantizeLinear
  and DequantizeLinear. Runtimes turn a layer between two such pairs into an integer kernel.
- Its batch axis. Shapes are those for one image, and the nodes work for any number of them.
  A layer that would mix the images raises `FixedBatch`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from infer_cli.formats.lite.network import Grid, Weight, element_count
from infer_cli.formats.mindir.builder import Builder
from infer_cli.formats.tape import OPSET, InvalidGraph, Value, ints
from infer_cli.support.arrays import Array

Ints = tuple[int, ...]

CHANNELS_FIRST = (0, 3, 1, 2)

# The operators that are computed now if their inputs are constants. Converters spell out the
# arithmetic of shapes with them.
_FOLDED = {"Add", "Sub", "Mul", "Div", "Neg", "Max", "Min", "Floor", "Sqrt", "Reciprocal"}
_FOLDED |= {"Concat", "Slice", "Gather", "Tile", "Expand", "ReduceProd", "ReduceSum"}
_LARGEST_FOLDED = 1 << 16
_MOST_FOLDED = 1 << 24


class FixedBatch(Exception):
    """The graph does not treat its first axis as a batch, so that axis has to keep its size."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """One of the file's tensors. `value` has its elements, in a shape that may be another."""

    value: Value
    shape: Ints  # In the file's layout.
    order: Ints  # The file's axes as they lie in `value`, from the outermost.
    batched: bool = False  # Whether the outermost axis grows with the number of images.
    grid: Grid | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.value.constant is not None

    @property
    def array(self) -> Array:
        """The values of a constant, in the file's layout."""
        if (values := self.value.constant) is None:
            raise InvalidGraph("a weight or a setting is computed while running")
        return values.reshape(pick(self.shape, self.order)).transpose(inverse(self.order))

    @property
    def integers(self) -> Ints:
        """The values of a constant that is a setting, such as a list of axes."""
        if self.array.dtype.kind not in "iu" or self.array.size > 1024:
            raise InvalidGraph(f"a setting is {self.array.dtype} of shape {list(self.shape)}")
        return tuple(self.array.ravel().tolist())

    def axis(self, axis: int) -> int:
        """Return an axis counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise InvalidGraph(f"there is no axis {axis} among {self.rank}")
        return axis % self.rank

    def working_axis(self, axis: int) -> int:
        """Return the place in `order` of an axis along which a layer mixes or moves elements."""
        place = self.order.index(self.axis(axis))
        if self.batched and place == 0:
            raise FixedBatch
        return place


def pick(items: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    return tuple(items[n] for n in order)


def inverse(order: Sequence[int]) -> Ints:
    return tuple(order.index(n) for n in range(len(order)))


@dataclass
class LayerBuilder(Builder):
    """A tape that also takes `Tensor`s."""

    unsigned_kernels: bool = False  # Whether weights in int8 are to be written as uint8.
    padded: dict[Tensor, tuple[Tensor, Ints]] = field(default_factory=dict)
    """For an image with zeros around it: the image, and the pads as ONNX's Conv takes them."""
    _arranged: dict[tuple[Value, Ints, Ints], Value] = field(default_factory=dict)
    _folded_elements: int = 0

    def op(self, operator: str, *inputs: Value | Array | float | None, **attributes: Any) -> Value:
        """Add a node, or compute it now if it is a small one on constants."""
        result = super().op(operator, *inputs, **attributes)
        if operator not in _FOLDED or result.shape is None or None in result.shape:
            return result
        operands = {name: self.values[name].constant for name in self.nodes[-1].input if name}
        size = math.prod(n or 1 for n in result.shape)
        if size > _LARGEST_FOLDED or any(array is None for array in operands.values()):
            return result
        self._folded_elements += size
        if self._folded_elements > _MOST_FOLDED:
            return result
        evaluator = ReferenceEvaluator(self.nodes.pop(), opsets={"": OPSET})
        (values,) = evaluator.run(None, operands)
        return self.constant(values, result.dtype)

    def weight(self, weight: Weight) -> Tensor:
        values, grid = weight
        if values.dtype.kind in "fV":  # V is bfloat16.
            values = values.astype(np.float32, copy=False)
        return Tensor(self.constant(values), values.shape, tuple(range(values.ndim)), grid=grid)

    def result(self, value: Value, order: Sequence[int], batched: bool) -> Tensor:
        """Return the tensor whose axes, in this order, are those of `value`."""
        sizes = [size for size in value.dims if size is not None]
        if len(sizes) != len(order):
            raise InvalidGraph(f"its result would have the shape {list(value.dims)}")
        if not element_count(sizes) and value.constant is None:
            raise InvalidGraph("its result would be empty")
        return Tensor(value, pick(sizes, inverse(order)), tuple(order), batched)

    def arranged(self, x: Tensor, order: Sequence[int] | None = None) -> Value:
        """Return a value that has the tensor's axes in this order, by default their present one."""
        order = x.order if order is None else tuple(order)
        if sorted(order) != list(range(x.rank)):
            raise InvalidGraph(f"it takes {len(order)} axes, and its input has {x.rank}")
        if x.batched and order[0] != x.order[0]:
            raise FixedBatch
        if x.is_constant:
            return self.constant(x.array.transpose(order))
        sizes, moves = pick(x.shape, x.order), tuple(map(x.order.index, order))
        long_axes = [place for place in moves if sizes[place] != 1]
        if long_axes == sorted(long_axes):  # No element has to move.
            sizes, moves = pick(sizes, moves), tuple(range(x.rank))
        if (key := (x.value, sizes, moves)) not in self._arranged:
            value = x.value
            if value.shape != sizes:
                target = (-1, *sizes[1:]) if x.batched else sizes
                value = self._on_grid(self.op("Reshape", value, ints(*target)), x.grid)
            if moves != tuple(range(x.rank)):
                value = self._on_grid(self.permute(value, moves), x.grid)
            self._arranged[key] = value
        return self._arranged[key]

    def rounded(self, x: Tensor, grid: Grid | None) -> Tensor:
        """Return a tensor on this grid. With None it keeps its values, and counts as a float."""
        if grid is None or x.value.dtype.kind != "f":
            return x if x.grid is None else replace(x, grid=None)
        if (
            x.grid
            and (x.grid.scale.size, grid.scale.size) == (1, 1)
            and x.grid.bounds == grid.bounds
        ):
            return x
        if x.is_constant:
            return self.weight(Weight(grid.real(grid.integers(x.array)), grid))
        if grid.dtype.itemsize > 1:  # Opset 20 lacks these types, and their steps are tiny.
            return replace(x, value=self.op("Clip", x.value, *grid.bounds), grid=None)
        return replace(x, value=self._on_grid(x.value, grid), grid=grid)

    def dequantized(self, integers: Array, scale: Array, zero_point: Array, axis: int = 0) -> Value:
        """Return a weight that stays in integers, with one scale or one for each of `axis`."""
        shape = (-1,) if scale.size > 1 else ()
        zeros = np.broadcast_to(zero_point, scale.shape).astype(integers.dtype).reshape(shape)
        scales = scale.astype(np.float32).reshape(shape)
        return self.op("DequantizeLinear", integers, scales, zeros, axis=axis if shape else None)

    def _on_grid(self, value: Value, grid: Grid | None) -> Value:
        if grid is None:
            return value
        operands = tuple(map(self.constant, (grid.scale, unsigned(grid).zero_point.astype("u1"))))
        return self.op("DequantizeLinear", self.op("QuantizeLinear", value, *operands), *operands)


def unsigned(grid: Grid) -> Grid:
    """Return an 8-bit grid as uint8, for which runtimes on x86 have their quick kernels."""
    shift = np.iinfo(grid.dtype).min
    return Grid(grid.scale, np.asarray(grid.zero_point - shift), np.dtype(np.uint8))
