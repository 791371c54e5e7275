"""`Network`: what a reader makes of a file, in terms that suit both formats."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from infer_cli.formats.graph import Shape
from infer_cli.formats.lite.flatbuffer import Damaged, Table
from infer_cli.support.arrays import Array

T = TypeVar("T")

MOST_AXES = 8
_MOST_ELEMENTS = 1 << 29


class Unsupported(Exception):
    """A file is sound, but uses something that is not converted. The message says what."""


@dataclass(frozen=True, eq=False)
class Grid:
    """The values that a quantised tensor can have: (integer - zero_point) * scale.

    Both are scalars, or for a weight they may have one value for each channel and broadcast to it.
    """

    scale: Array
    zero_point: Array
    dtype: np.dtype[Any]

    def __post_init__(self) -> None:
        limits = np.iinfo(self.dtype)
        if not (np.isfinite(self.scale).all() and (self.scale >= 0).all()):
            raise Damaged("a quantised tensor has an impossible scale")
        if self.zero_point.min() < limits.min or self.zero_point.max() > limits.max:
            raise Damaged("a quantised tensor has an impossible zero point")

    @classmethod
    def along(
        cls, axis: int, shape: Sequence[int], scales: Array, zeros: Array, dtype: np.dtype[Any]
    ) -> "Grid":
        """Make a grid from one scale, or from one for each position on a tensor's `axis`."""
        sizes = (
            [size if n == axis else 1 for n, size in enumerate(shape)] if scales[1:].size else []
        )
        if len(scales) != math.prod(sizes) or len(zeros) not in (1, len(scales)):
            raise Damaged(f"a tensor of shape {list(shape)} has {len(scales)} scales")
        zeros = np.broadcast_to(zeros, scales.shape).astype(np.int64)
        return cls(scales.astype(np.float32).reshape(sizes), zeros.reshape(sizes), dtype)

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value, for a grid with one scale."""
        limits, zero, scale = np.iinfo(self.dtype), int(self.zero_point), float(self.scale)
        return (limits.min - zero) * scale, (limits.max - zero) * scale

    def real(self, integers: Array) -> Array:
        return np.asarray((integers - self.zero_point.astype(np.float32)) * self.scale, np.float32)

    def integers(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        steps = np.nan_to_num(np.rint(values / self.scale.astype(np.float64)))
        return np.asarray((steps + self.zero_point).clip(limits.min, limits.max), self.dtype)


class Weight(NamedTuple):
    """A constant's real values, and the grid that they lie on if they were stored as integers."""

    values: Array
    grid: Grid | None = None


class Slot(NamedTuple):
    """One entry in a file's list of tensors."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape | None  # As the file records it, if it does.
    grid: Grid | None = None  # For a quantised tensor that is computed, or is an input.
    weight: Callable[[], Weight] | None = None  # Decodes a constant.


class Layer(NamedTuple):
    """One use of an operator. Its inputs and outputs are positions in the list of tensors."""

    operator: str
    inputs: Sequence[int]  # An optional input that is left out is -1.
    outputs: Sequence[int]
    options: Table | None


@dataclass
class Network:
    """A file's main graph. The layers are in the order in which they run."""

    producer: str
    layers: Sequence[Layer]
    inputs: Sequence[int]
    outputs: Sequence[int]
    slot: Callable[[int], Slot]  # Reads the tensor at a position.
    image_size: tuple[int, int] | None = None  # The height and width, for an input of any size.
    metadata: Mapping[str, str] = field(default_factory=dict)  # For the ONNX model to carry.


def item_at(items: Sequence[T], position: int, what: str) -> T:
    if not 0 <= position < len(items):
        raise Damaged(f"it refers to {what} {position}, and has {len(items)}")
    return items[position]


def element_count(shape: Sequence[int]) -> int:
    """Return the size of a tensor, after checking that its shape is one to allocate by."""
    if len(shape) > MOST_AXES:
        raise Damaged(f"a tensor has {len(shape)} axes")
    if min(shape, default=0) < 0 or math.prod(size or 1 for size in shape) > _MOST_ELEMENTS:
        raise Damaged(f"a tensor has the shape {list(shape)}")
    return math.prod(shape)


def stored_array(data: memoryview, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """View a constant's bytes as an array."""
    if len(data) != element_count(shape) * dtype.itemsize:
        raise Damaged(f"a {dtype} tensor of shape {list(shape)} has {len(data)} bytes")
    return np.frombuffer(data, dtype).reshape(shape)
