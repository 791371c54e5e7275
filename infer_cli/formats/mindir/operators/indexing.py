"""Slicing and indexing"""

from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Size, axis_of, static_size
from infer_cli.formats.mindir.table import Ints, converts, require, size_items, to_python
from infer_cli.formats.tape import InvalidGraph, Value

_END = np.iinfo(np.int64).max


@converts("StridedSlice")
def strided_slice(
    tape: Builder,
    x: Value,
    begin: Any,
    end: Any,
    strides: Ints,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Value:
    """Slice as TensorFlow does: bit i of each mask applies to entry i of the bounds."""
    bounds = list(zip(size_items(tape, begin), size_items(tape, end), strides, strict=True))
    axis = 0
    for bit, (start, stop, step) in enumerate(bounds):
        if ellipsis_mask >> bit & 1:
            later = sum(not new_axis_mask >> n & 1 for n in range(bit + 1, len(bounds)))
            axis = x.rank - later
            continue
        if new_axis_mask >> bit & 1:
            x = tape.unsqueeze(x, axis)
        elif shrink_axis_mask >> bit & 1:
            x = select_index(tape, x, axis, start)
            continue
        else:
            require("a stride", step == 0, False)
            if begin_mask >> bit & 1:
                start = 0 if step > 0 else -1
            if end_mask >> bit & 1:
                stop = _END if step > 0 else -_END
            x = slice_ext(tape, x, axis, start, stop, step)
        axis += 1
    return x


@converts("SliceExt", "SliceExtView")
def slice_ext(tape: Builder, x: Value, dim: int, start: Any, end: Any, step: int = 1) -> Value:
    start, end, size = to_python(start), to_python(end), x.dims[axis_of(x, dim)]
    whole = (start, step) == (0, 1) and isinstance(end, int) and end >= (size or _END)
    return x if whole else tape.slice(x, dim, start, end, step)


@converts("SelectExt", "SelectExtView")
def select_index(tape: Builder, x: Value, dim: int, index: Any) -> Value:
    index, size = to_python(index), x.dims[axis_of(x, dim)]
    if isinstance(index, int) and size is not None and not -size <= index < size:
        raise InvalidGraph(f"there is no index {index} among {size}")
    return tape.op("Gather", x, tape.reshape(tape.tensor(index, np.int64)), axis=dim)


def _add_sizes(tape: Builder, a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    return tape.op("Add", *tape.promote(a, b))


@converts("Narrow", "NarrowView")
def narrow(tape: Builder, x: Value, dim: int, start: int, length: Any) -> Value:
    first = start if start >= 0 else _add_sizes(tape, tape.size(x, dim), start)
    return slice_ext(tape, x, dim, first, _add_sizes(tape, first, to_python(length)))


@converts("Slice")
def slice_(tape: Builder, x: Value, begin: Any, size: Any) -> Value:
    bounds = zip(size_items(tape, begin), size_items(tape, size), strict=True)
    for axis, (start, length) in enumerate(bounds):
        end = _END if length == -1 else _add_sizes(tape, start, length)
        x = slice_ext(tape, x, axis, start, end)
    return x


@converts("Gather", "GatherV2")
def gather(tape: Builder, x: Value, indices: Value, axis: int, batch_dims: int = 0) -> Value:
    axis, indices = axis_of(x, axis), tape.cast(indices, np.int64)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if not 0 <= batch <= axis:
        raise InvalidGraph(f"batch_dims = {batch_dims} does not fit axis {axis}")
    if not batch:
        return tape.op("Gather", x, indices, axis=axis)
    # GatherND wants the indexed axis straight after the batch, and puts the new axes there.
    moved = tape.permute(x, [*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank)])
    picked = tape.op("GatherND", moved, tape.unsqueeze(indices, -1), batch_dims=batch)
    new_axes, skipped = range(batch, indices.rank), range(indices.rank, indices.rank + axis - batch)
    order = [*range(batch), *skipped, *new_axes, *range(skipped.stop, picked.rank)]
    return tape.permute(picked, order)


@converts("IndexSelect")
def index_select(tape: Builder, x: Value, dim: int, index: Value) -> Value:
    return gather(tape, x, index, dim)


@converts("GatherD")
def gather_elements(tape: Builder, x: Value, dim: int, index: Value) -> Value:
    return tape.op("GatherElements", x, tape.cast(index, np.int64), axis=dim)


@converts("GatherNd")
def gather_nd(tape: Builder, x: Value, indices: Value) -> Value:
    return tape.op("GatherND", x, tape.cast(indices, np.int64))


@converts("TensorScatterUpdate")
def scatter_update(tape: Builder, x: Value, indices: Value, updates: Value) -> Value:
    return tape.op("ScatterND", x, tape.cast(indices, np.int64), tape.cast(updates, x.dtype))


@converts("ReverseV2")
def reverse(tape: Builder, x: Value, axis: Ints) -> Value:
    for dim in axis:
        x = tape.slice(x, dim, -1, -_END, -1)
    return x


@converts("Roll")
def roll(
    tape: Builder,
    x: Value,
    shifts: Ints | None = None,
    dims: Ints | None = None,
    shift: Ints = (),
    axis: Ints = (),
) -> Value:
    """Roll along some axes. Older releases call the arguments `shift` and `axis`."""
    shifts, dims = shifts or shift, dims or axis
    if not dims:
        return tape.reshape_to(roll(tape, tape.reshape(x, -1), shifts, (0,)), tape.sizes(x))
    for amount, dim in zip(shifts, dims, strict=True):
        if cut := -amount % static_size(x, dim):
            parts = tape.slice(x, dim, cut, _END), tape.slice(x, dim, 0, cut)
            x = tape.op("Concat", *parts, axis=dim)
    return x


@converts("OneHot", "OneHotExt")
def one_hot(
    tape: Builder, indices: Value, depth: int, on: Value, off: Value, axis: int = -1
) -> Value:
    axis = axis_of(indices, axis, extra=1)
    classes = tape.op("Range", np.array(0), np.array(depth), np.array(1))
    classes = tape.reshape(classes, -1, *[1] * (indices.rank - axis))
    hit = tape.op("Equal", tape.unsqueeze(tape.cast(indices, np.int64), axis), classes)
    return tape.op("Where", hit, on, off)
