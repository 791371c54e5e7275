"""Layers that rearrange, cut, join or pad a tensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from types import EllipsisType
from typing import Any

import numpy as np

from infer_cli.formats.lite.builder import FixedBatch, Ints, LayerBuilder, Tensor, inverse, pick
from infer_cli.formats.lite.network import Weight, element_count
from infer_cli.formats.mindir.operators import shapes as mindir_shapes
from infer_cli.formats.mindir.table import bounded, unsupported
from infer_cli.formats.tape import InvalidGraph, Value, ints
from infer_cli.support.arrays import Array

Index = int | slice | EllipsisType | None


def with_settings(layer: Callable[[LayerBuilder, Tensor, Ints], Tensor]) -> Callable[..., Tensor]:
    """Return the form of a layer that takes its axes or sizes as a second input."""
    return lambda tape, x, settings: layer(tape, x, settings.integers)


def transpose(tape: LayerBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    axes = [x.axis(axis) for axis in axes]
    if sorted(axes) != list(range(x.rank)):
        raise InvalidGraph(f"{axes} is not an order of {x.rank} axes")
    if x.is_constant:
        return _constant_like(tape, x, x.array.transpose(axes))
    return replace(x, shape=pick(x.shape, axes), order=pick(inverse(axes), x.order))


def reshape(tape: LayerBuilder, x: Tensor, sizes: Sequence[int]) -> Tensor:
    """Reshape, moving data only if axes that merge do not lie side by side."""
    count, given = math.prod(x.shape), math.prod(size for size in sizes if size != -1)
    shape = tuple(count // (given or 1) if size == -1 else size for size in sizes)
    if element_count(shape) != count:
        raise InvalidGraph(f"the shape {list(x.shape)} cannot become {list(sizes)}")
    if x.is_constant:
        return _constant_like(tape, x, x.array.reshape(shape))
    if x.batched and (not shape or math.prod(x.shape[: x.order[0]]) > 1):
        raise FixedBatch
    groups = _matching_axes(x.shape, shape)
    # The new first axis takes over the batch, so its group has to be the outermost.
    groups.sort(key=lambda group: -1 if x.batched and 0 in group[1] else x.order.index(group[0][0]))
    old = _completed([axis for axes, _ in groups for axis in axes], x.rank, x.order[:1], x.shape)
    new = _completed([axis for _, axes in groups for axis in axes], len(shape), (0,), shape)
    in_place = [n for n in old if x.shape[n] > 1] == [n for n in x.order if x.shape[n] > 1]
    return replace(x, value=x.value if in_place else tape.arranged(x, old), shape=shape, order=new)


def _matching_axes(old: Ints, new: Ints) -> list[tuple[list[int], list[int]]]:
    """Pair the shortest runs of axes that hold the same elements. Axes of size 1 are left out."""
    left, right = ([n for n, size in enumerate(shape) if size > 1] for shape in (old, new))
    groups = []
    while left:
        before, after = [left.pop(0)], [right.pop(0)]
        while excess := math.prod(pick(old, before)) - math.prod(pick(new, after)):
            if excess < 0:
                before.append(left.pop(0))
            else:
                after.append(right.pop(0))
        groups.append((before, after))
    return groups


def _completed(long_axes: list[int], rank: int, outermost: Ints, shape: Ints) -> Ints:
    """Add the axes of size 1 to an order: `outermost` at the start, and the others at the end."""
    first = [axis for axis in outermost if rank and shape[axis] == 1]
    return tuple(dict.fromkeys([*first, *long_axes, *range(rank)]))


def _constant_like(tape: LayerBuilder, x: Tensor, values: Array) -> Tensor:
    return tape.weight(Weight(values, x.grid if x.grid and not x.grid.scale.ndim else None))


def with_rank(tape: LayerBuilder, x: Tensor, rank: int) -> Tensor:
    """Put axes of size 1 in front, as broadcasting does."""
    return x if x.rank >= rank else reshape(tape, x, (1,) * (rank - x.rank) + x.shape)


def squeeze(tape: LayerBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Remove these axes, or if none are given, all of size 1."""
    gone = [x.axis(axis) for axis in axes] or [n for n, size in enumerate(x.shape) if size == 1]
    return reshape(tape, x, [size for n, size in enumerate(x.shape) if n not in gone])


def unsqueeze(tape: LayerBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshape(tape, x, np.expand_dims(_stand_in(x), tuple(axes)).shape)


def _stand_in(x: Tensor) -> Array:
    """Return an array of the tensor's shape that takes no memory, for NumPy to work out shapes."""
    return np.broadcast_to(False, x.shape)


def shape_of(tape: LayerBuilder, x: Tensor, *, dtype: np.dtype[Any]) -> Tensor:
    return tape.weight(Weight(np.array(x.shape, dtype if dtype.kind == "i" else np.int32)))


def take(tape: LayerBuilder, x: Tensor, index: Sequence[Index]) -> Tensor:
    """Index as NumPy does."""
    if x.is_constant:
        return _constant_like(tape, x, np.asarray(x.array[tuple(index)]))
    shape = _stand_in(x)[tuple(index)].shape
    items = [item for item in index if item is not None]
    cuts = []
    for number, item in enumerate(items):
        if isinstance(item, EllipsisType):
            continue
        axis = x.axis(number - len(items) if ... in items[:number] else number)
        size = x.shape[axis]
        kept = range(size)[item if isinstance(item, slice) else slice(item, item + 1 or None)]
        if kept != range(size):
            stop = kept.stop if kept.stop >= 0 else -size - 1
            cuts.append((kept.start, stop, x.working_axis(axis), kept.step))
    if cuts:
        value = tape.op("Slice", tape.arranged(x), *(ints(*column) for column in zip(*cuts)))
        x = tape.result(value, x.order, x.batched)
    return reshape(tape, x, shape)


def strided_slice(
    tape: LayerBuilder,
    x: Tensor,
    begin: Tensor,
    end: Tensor,
    strides: Tensor,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Tensor:
    """Slice as TensorFlow does: bit i of each mask applies to entry i of the bounds."""
    index: list[Index] = []
    bounds = zip(begin.integers, end.integers, strides.integers, strict=True)
    for bit, (start, stop, step) in enumerate(bounds):
        first, last = (
            None if begin_mask >> bit & 1 else start,
            None if end_mask >> bit & 1 else stop,
        )
        if ellipsis_mask >> bit & 1:
            index.append(...)
        elif new_axis_mask >> bit & 1:
            index.append(None)
        elif shrink_axis_mask >> bit & 1:
            index.append(first or 0)
        else:
            index.append(slice(first, last, step))
    return take(tape, x, index)


def slice_by_size(tape: LayerBuilder, x: Tensor, begin: Tensor, size: Tensor) -> Tensor:
    """A size of -1 takes the rest of its axis."""
    spans = zip(begin.integers, size.integers, strict=True)
    return take(tape, x, [slice(start, None if n < 0 else start + n) for start, n in spans])


def along(x: Tensor, axis: int, item: Index) -> list[Index]:
    """Return the index that applies `item` to one axis."""
    return [*[slice(None)] * x.axis(axis), item]


def reverse(tape: LayerBuilder, x: Tensor, axes: Sequence[int]) -> Tensor:
    flipped = [x.axis(axis) for axis in axes]
    return take(tape, x, [slice(None, None, -1 if n in flipped else 1) for n in range(x.rank)])


def split(tape: LayerBuilder, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    """A size of -1 takes what the others leave."""
    length = x.shape[x.axis(axis)]
    sizes = [length - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if sum(sizes) != length or min(sizes) < 1:
        raise InvalidGraph(f"{length} cannot be split into {sizes}")
    parts = (slice(end - size, end) for size, end in zip(sizes, accumulate(sizes)))
    return [take(tape, x, along(x, axis, part)) for part in parts]


def split_evenly(tape: LayerBuilder, x: Tensor, axis: int, count: int) -> list[Tensor]:
    return split(tape, x, axis, [x.shape[x.axis(axis)] // bounded("the count", count)] * count)


def unstack(tape: LayerBuilder, x: Tensor, *, axis: int) -> list[Tensor]:
    count = bounded("the count", x.shape[x.axis(axis)])
    return [take(tape, x, along(x, axis, number)) for number in range(count)]


def concatenate(tape: LayerBuilder, *parts: Tensor, axis: int) -> Tensor:
    leader = max(parts, key=lambda x: (x.batched, not x.is_constant))
    place = leader.working_axis(axis)
    values = [_in_every_image(tape, x, leader) for x in parts]
    return tape.result(tape.op("Concat", *values, axis=place), leader.order, leader.batched)


def _in_every_image(tape: LayerBuilder, x: Tensor, leader: Tensor) -> Value:
    """Arrange `x` as `leader` is. A constant, such as a class token, is repeated for each image."""
    value = tape.arranged(x, leader.order)
    if x.batched or not leader.batched:
        return value
    if value.dims[0] != 1:
        raise FixedBatch
    count = tape.op("Slice", tape.op("Shape", tape.arranged(leader)), ints(0), ints(1))
    repeated = tape.op("Expand", value, tape.op("Concat", count, ints(*[1] * (x.rank - 1)), axis=0))
    repeated.shape = value.shape
    return repeated


def stack(tape: LayerBuilder, *parts: Tensor, axis: int) -> Tensor:
    return concatenate(tape, *(unsqueeze(tape, x, [axis]) for x in parts), axis=axis)


def gather(tape: LayerBuilder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    place, axis, chosen = x.working_axis(axis), x.axis(axis), indices.array.ravel()
    if chosen.size and not -x.shape[axis] <= chosen.min() <= chosen.max() < x.shape[axis]:
        raise InvalidGraph("an index is out of range")
    value = tape.op("Gather", tape.arranged(x), chosen, axis=place)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return reshape(tape, tape.result(value, x.order, x.batched), shape)


def tile(tape: LayerBuilder, x: Tensor, repeats: Sequence[int]) -> Tensor:
    if len(repeats) != x.rank:
        raise unsupported("repeats", repeats)
    if set(repeats) <= {1}:
        return x
    if x.batched and repeats[x.order[0]] != 1:
        raise FixedBatch
    value = tape.op("Tile", tape.arranged(x), ints(*pick(repeats, x.order)))
    return tape.result(value, x.order, x.batched)


def broadcast(tape: LayerBuilder, x: Tensor, shape: Sequence[int]) -> Tensor:
    x = with_rank(tape, x, len(shape))
    return tile(tape, x, [new if old == 1 else 1 for old, new in zip(x.shape, shape, strict=True)])


def fill(tape: LayerBuilder, shape: Tensor, value: Tensor) -> Tensor:
    return broadcast(tape, value, shape.integers)


def pad(tape: LayerBuilder, x: Tensor, flat: Ints, mode: str, value: float = 0) -> Tensor:
    """Pad by (before, after) for each axis. `mode` is `constant`, `reflect` or `symmetric`."""
    if len(flat) != 2 * x.rank or min(flat) < 0:
        raise unsupported("paddings", flat)
    pairs = pick(list(zip(flat[::2], flat[1::2])), x.order)
    if x.batched and any(pairs[0]):
        raise FixedBatch
    source = tape.arranged(x)
    if mode == "constant":
        padded = tape.op("Pad", source, ints(*np.transpose(pairs).flat), value)
    else:
        padded = mindir_shapes.mirror_pad(tape, source, tape.constant(pairs), mode)
    result = tape.rounded(tape.result(padded, x.order, x.batched), x.grid)
    if x.rank == 4 and mode == "constant" and not any((value, *flat[:2], *flat[6:])):
        tape.padded[result] = x, pick(flat, (2, 4, 3, 5))
    return result
