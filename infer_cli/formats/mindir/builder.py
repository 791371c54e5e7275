"""The tape that converters write on, with the steps that many of them share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from infer_cli.formats.tape import InvalidGraph, Tape, Value, ints

Size = int | Value  # A length that is known now, or only when the graph runs.


class Complex(NamedTuple):
    """A complex tensor, which onnxruntime lacks: a last axis holds the real and imaginary part."""

    pairs: Value


class Unconverted(NamedTuple):
    """A result that is not converted. Only using it is an error."""

    description: str

    def error(self) -> InvalidGraph:
        return InvalidGraph(f"it uses {self.description}, which is not supported")


def axis_of(x: Value, axis: int, extra: int = 0) -> int:
    """Return an axis counted from the front, in a tensor with `extra` more axes than `x`."""
    rank = max(1, x.rank + extra)
    if not -rank <= axis < rank:
        raise InvalidGraph(f"there is no axis {axis} among {rank}")
    return axis % rank


def static_size(x: Value, axis: int) -> int:
    if (size := x.dims[axis]) is None:
        raise InvalidGraph(f"axis {axis} of its input has a dynamic size, which is not supported")
    return size


@dataclass
class Builder(Tape):
    """A tape with NumPy-like steps, which fold constants and keep track of known sizes."""

    _unsqueezed: dict[Value, tuple[Value, int]] = field(default_factory=dict)

    def tensor(self, x: Any, dtype: Any = None) -> Value:
        """Return a tensor, a number or a tuple of numbers as a tensor, cast to `dtype` if given."""
        if isinstance(x, Value):
            return self.cast(x, dtype) if dtype else x
        if isinstance(x, Unconverted):
            raise x.error()
        if type(x) is tuple and any(isinstance(item, Value) for item in x):
            return self.vector(x, dtype or np.int64)
        if isinstance(x, Complex) or (array := np.asarray(x)).dtype.kind not in "biuf":
            kind = "a complex tensor" if isinstance(x, Complex) else repr(x)
            raise InvalidGraph(f"it needs a real tensor, and got {kind}")
        default = np.float32 if array.dtype == np.float64 else array.dtype
        with np.errstate(all="ignore"):
            return self.constant(array.astype(dtype or default))

    def promote(self, *operands: Any) -> list[Value]:
        """Bring operands to one type. As in MindSpore, a plain number does not widen a tensor."""
        dtypes = [self.tensor(x).dtype for x in operands]
        present = {dtype.kind for dtype in dtypes}
        kinds = "b" if present <= {"b"} else "iu" if present <= set("biu") else "fV"  # V: bfloat16.
        of_tensors = [x.dtype for x in operands if isinstance(x, Value) and x.dtype.kind in kinds]
        dtype = np.result_type(*(of_tensors or [d for d in dtypes if d.kind in kinds]))
        return [self.tensor(x, dtype) for x in operands]

    def as_float(self, x: Value) -> Value:
        return self.cast(x, np.float32) if x.dtype.kind in "biu" else x

    def size(self, x: Value, axis: int) -> Size:
        axis = axis_of(x, axis)
        if (known := x.dims[axis]) is not None:
            return known
        return self.op("Gather", self.op("Shape", x), np.array(axis, np.int64))

    def sizes(self, x: Value) -> tuple[Size, ...]:
        return tuple(self.size(x, axis) for axis in range(x.rank))

    def vector(self, items: Any, dtype: Any = np.int64) -> Value:
        """Make a 1-D tensor from a tensor, a number, or a tuple of numbers and run-time scalars."""
        if not isinstance(items, tuple | list):
            x = self.tensor(items, dtype)
            return x if x.rank == 1 else self.reshape(x, -1)
        if not any(isinstance(item, Value) for item in items):
            return self.tensor(np.array(items, dtype).reshape(len(items)), dtype)
        return self.op("Concat", *(self.vector(item, dtype) for item in items), axis=0)

    def reshape_to(self, x: Value, shape: Sequence[Size] | Value) -> Value:
        """Reshape as NumPy does, keeping track of the sizes that are known."""
        target = self.vector(shape)
        empty = target.constant is not None and 0 in target.constant
        result = self.op("Reshape", x, target, allowzero=1 if empty else None)
        if target.constant is None:
            size_items = [None] * static_size(target, 0) if isinstance(shape, Value) else shape
            result.shape = tuple(n if isinstance(n, int) and n >= 0 else None for n in size_items)
        return result

    def broadcast(self, x: Value, shape: Sequence[Size] | Value) -> Value:
        result = self.op("Expand", x, self.vector(shape))
        is_dynamic = not result.shape or None in result.shape
        if is_dynamic and not isinstance(shape, Value) and len(shape) >= x.rank:
            result.shape = tuple(n if isinstance(n, int) and n > 1 else None for n in shape)
        return result

    def unsqueeze(self, x: Value, axis: int) -> Value:
        axis = axis_of(x, axis, extra=1)
        if x.constant is not None:
            return self.constant(np.expand_dims(x.constant, axis))
        result = self.op("Unsqueeze", x, ints(axis))
        self._unsqueezed[result] = (x, axis)
        return result

    def squeeze(self, x: Value, *axes: int) -> Value:
        axes = tuple(axis_of(x, axis) for axis in axes)
        if x in self._unsqueezed and axes == self._unsqueezed[x][1:]:
            return self._unsqueezed[x][0]
        return self.op("Squeeze", x, ints(*axes)) if axes else x

    def permute(self, x: Value, order: Sequence[int]) -> Value:
        order = [axis_of(x, axis) for axis in order]
        if sorted(order) != list(range(x.rank)):
            raise InvalidGraph(f"{order} is not an order of {x.rank} axes")
        if x.constant is not None:
            return self.constant(x.constant.transpose(order))
        return x if order == sorted(order) else self.op("Transpose", x, perm=order)

    def swap(self, x: Value, first: int, second: int) -> Value:
        order = list(range(x.rank))
        first, second = axis_of(x, first), axis_of(x, second)
        order[first], order[second] = second, first
        return self.permute(x, order)

    def slice(self, x: Value, axis: int, start: Size, end: Size, step: Size = 1) -> Value:
        axis = axis_of(x, axis)
        result = self.op("Slice", x, *(self.vector(part) for part in (start, end, axis, step)))
        if any(isinstance(part, Value) for part in (start, end, step)):
            result.shape = tuple(None if n == axis else size for n, size in enumerate(x.dims))
        return result

    def per_channel(self, values: Value, rank: int) -> Value:
        """Shape a vector so that it broadcasts along axis 1."""
        return self.reshape(values, -1, *[1] * (rank - 2)) if rank > 2 else values
