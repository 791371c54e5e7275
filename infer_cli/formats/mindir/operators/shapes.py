"""Reshaping, joining, splitting and filling"""

from typing import Annotated, Any

import numpy as np

from infer_cli.formats.mindir import table
from infer_cli.formats.mindir.builder import Builder, Complex, Size, axis_of, static_size
from infer_cli.formats.mindir.table import DType, Ints, bounded, converts, size_items
from infer_cli.formats.tape import InvalidGraph, Value, ints

MirrorMode = Annotated[str, ("reflect", "symmetric")]


@converts("Reshape", "View", redundant=("shape",))
def reshape(tape: Builder, x: Value, sizes: Any) -> Value:
    sizes = size_items(tape, sizes)
    if x.constant is not None and all(isinstance(size, int) for size in sizes):
        return tape.constant(x.constant.reshape(sizes))
    result = tape.reshape_to(x, sizes)
    if None not in (*x.dims, *result.dims) and np.prod(x.dims) != np.prod(result.dims):  # type: ignore[arg-type]
        raise InvalidGraph(f"{x.shape} cannot become {result.shape}")
    return result


@converts("Flatten")
def flatten(tape: Builder, x: Value) -> Value:
    return tape.op("Flatten", x)


@converts("FlattenExt")
def flatten_ext(tape: Builder, x: Value, start: int = 0, end: int = -1) -> Value:
    start, end, sizes = axis_of(x, start), axis_of(x, end), tape.sizes(x)
    if (start, end) == (1, x.rank - 1):
        return tape.op("Flatten", x)
    return tape.reshape_to(x, (*sizes[:start], -1, *sizes[end + 1 :]))


@converts("Transpose", "TransposeView")
def transpose(tape: Builder, x: Value, order: Ints) -> Value:
    return tape.permute(x, order)


@converts("TransposeExtView", "TransposeExt")
@converts("TExt", first=0, second=-1)
def swap_axes(tape: Builder, x: Value, first: int, second: int) -> Value:
    return tape.swap(x, first, second)


@converts("ExpandDims", "ExpandDimsView")
def expand_dims(tape: Builder, x: Value, axis: int) -> Value:
    return tape.unsqueeze(x, axis)


@converts("Squeeze")
def squeeze(tape: Builder, x: Value, axis: Ints = ()) -> Value:
    if not axis:
        return tape.squeeze(x, *(n for n in range(x.rank) if static_size(x, n) == 1))
    return tape.squeeze(x, *(n for n in axis if x.dims[axis_of(x, n)] in (1, None)))


@converts("Concat", redundant=("N", "inputNums"))
def concat(tape: Builder, tensors: Any, axis: int = 0) -> Value:
    return tape.op("Concat", *tape.promote(*tensors), axis=axis)


@converts("Stack", "StackExt", "Pack", redundant=("N", "num"))
def stack(tape: Builder, tensors: Any, axis: int = 0) -> Value:
    return tape.op("Concat", *(tape.unsqueeze(x, axis) for x in tape.promote(*tensors)), axis=axis)


@converts("SplitWithSize", "SplitWithSizeView")
def split_with_sizes(tape: Builder, x: Value, sizes: Ints, axis: int = 0) -> tuple[Value, ...]:
    return tuple(tape.ops("Split", len(sizes), x, ints(*sizes), axis=axis_of(x, axis)))


@converts("SplitTensor", "SplitTensorView")
def split_by_size(tape: Builder, x: Value, size: int, axis: int = 0) -> tuple[Value, ...]:
    whole, rest = divmod(static_size(x, axis), size)
    last = (rest,) if rest else ()
    bounded("the number of parts", whole + len(last))
    return split_with_sizes(tape, x, (size,) * whole + last, axis)


@converts("Chunk", "ChunkView")
def chunk(tape: Builder, x: Value, chunks: int, axis: int = 0) -> tuple[Value, ...]:
    return split_by_size(tape, x, -(-static_size(x, axis) // chunks), axis)


@converts("Split", redundant=("size_splits", "num_split"))
def split(tape: Builder, x: Value, axis: int = 0, output_num: int = 1) -> tuple[Value, ...]:
    if (x.dims[axis] or 0) % bounded("output_num", output_num):
        raise table.unsupported("output_num", output_num)
    return tuple(tape.ops("Split", output_num, x, axis=axis_of(x, axis), num_outputs=output_num))


@converts("SplitV")
def split_v(
    tape: Builder, x: Value, size_splits: Ints, split_dim: int, num_split: int
) -> tuple[Value, ...]:
    rest = static_size(x, split_dim) - sum(size for size in size_splits if size >= 0)
    return split_with_sizes(tape, x, tuple(rest if n < 0 else n for n in size_splits), split_dim)


@converts("Unstack", "Unpack", "UnstackExtView", "UnstackExt")
def unstack(tape: Builder, x: Value, axis: int = 0, num: int | None = None) -> tuple[Value, ...]:
    parts = split(tape, x, axis, x.dims[axis] or num or static_size(x, axis))
    return tuple(tape.squeeze(part, axis) for part in parts)


@converts("Tile", "Repeat", redundant=("multiples",))
def tile(tape: Builder, x: Value, repeats: Any) -> Value:
    repeats = size_items(tape, repeats)
    while x.rank < len(repeats):
        x = tape.unsqueeze(x, 0)
    repeats = (1,) * (x.rank - len(repeats)) + repeats
    result = tape.op("Tile", x, tape.vector(repeats))
    pairs = zip(x.dims, repeats)
    result.shape = tuple(n * times if n and isinstance(times, int) else None for n, times in pairs)
    return result


@converts("RepeatInterleaveInt")
def repeat_interleave(
    tape: Builder, x: Value, repeats: int, dim: int | None = None, output_size: int | None = None
) -> Value:
    x, axis = (tape.reshape(x, -1), 0) if dim is None else (x, axis_of(x, dim))
    indices = np.arange(static_size(x, axis)).repeat(bounded("repeats", repeats))
    return tape.op("Gather", x, indices, axis=axis)


@converts("BroadcastTo", "BroadcastToView", "DynamicBroadcastTo")
def broadcast_to(tape: Builder, x: Value, shape: Any) -> Value:
    """Broadcast to a shape. A size of -1 keeps the input's, which is what 1 means to ONNX."""
    return tape.broadcast(x, [1 if size == -1 else size for size in size_items(tape, shape)])


@converts("ExpandAs")
def expand_as(tape: Builder, x: Value, other: Value) -> Value:
    return tape.broadcast(x, tape.sizes(other))


def _pad(tape: Builder, x: Value, pairs: list[Any], mode: str, value: Value | None = None) -> Value:
    """Pad by (before, after) for each axis, from the first. A negative amount crops."""
    if len(pairs) != x.rank or any(len(pair) != 2 for pair in pairs):
        raise table.unsupported("paddings", pairs)
    if mode == "symmetric":
        for axis, (before, after) in enumerate(pairs):
            if max(before, after) > static_size(x, axis):
                raise table.unsupported("paddings", pairs)
            order = np.pad(np.arange(static_size(x, axis)), (before, after), "symmetric")
            x = tape.op("Gather", x, order, axis=axis) if before or after else x
        return x
    amounts = tape.vector([pair[end] for end in (0, 1) for pair in pairs])
    fill = [tape.reshape(tape.cast(value, x.dtype))] if value and mode == "constant" else []
    result = tape.op("Pad", x, amounts, *fill, mode=mode)
    if amounts.constant is None:
        result.shape = tuple(n if tuple(pair) == (0, 0) else None for n, pair in zip(x.dims, pairs))
    return result


@converts("Pad")
def pad(tape: Builder, x: Value, paddings: Any) -> Value:
    return _pad(tape, x, list(paddings), "constant")


@converts("MirrorPad")
def mirror_pad(tape: Builder, x: Value, paddings: Value, mode: MirrorMode = "reflect") -> Value:
    if paddings.constant is None:
        raise InvalidGraph("its paddings are computed while running, which is not supported")
    return _pad(tape, x, paddings.constant.tolist(), mode)


@converts("PadV3", redundant=("padding_switched",))
def pad_v3(
    tape: Builder,
    x: Value,
    paddings: Any,
    value: Value | None = None,
    mode: Annotated[str, ("constant", "reflect", "edge", "circular", "symmetric")] = "constant",
    paddings_contiguous: bool = True,
) -> Value:
    """Pad by a flat list of amounts, in which the last axis comes first."""
    flat = size_items(tape, paddings)
    half = len(flat) // 2
    sides = (flat[::2], flat[1::2]) if paddings_contiguous else (flat[:half], flat[half:])
    pairs = [(0, 0)] * (x.rank - half) + list(zip(*sides, strict=True))[::-1]
    return _pad(tape, x, pairs, "wrap" if mode == "circular" else mode, value)


@converts("ConstantPadND", mode="constant")
@converts("ReflectionPad1D", "ReflectionPad2D", "ReflectionPad3D", mode="reflect", value=None)
@converts("ReplicationPad1D", "ReplicationPad2D", "ReplicationPad3D", mode="edge", value=None)
def pad_ext(tape: Builder, mode: str, x: Value, padding: Any, value: Value | None = None) -> Value:
    return pad_v3(tape, x, padding, value, mode)


@converts("FillV2", "FillScalar", "FillTensor")
def fill(tape: Builder, shape: Any, value: Any, dtype: DType | None = None) -> Value:
    return tape.broadcast(tape.reshape(tape.tensor(value, dtype)), size_items(tape, shape))


@converts("Fill")
def fill_typed(tape: Builder, dtype: DType, shape: Any, value: Any) -> Value:
    return fill(tape, shape, value, dtype)


@converts("Zeros", number=0)
@converts("Ones", number=1)
def full(tape: Builder, number: int, shape: Any, dtype: DType | None = None) -> Value:
    return fill(tape, shape, number, dtype or np.dtype(np.float32))


@converts("ZerosLike", "ZerosLikeExt", number=0)
@converts("OnesLike", "OnesLikeExt", number=1)
def full_like(tape: Builder, number: int, x: Value, dtype: DType | None = None) -> Value:
    return fill(tape, tape.sizes(x), number, dtype or x.dtype)


@converts("Range")
def range_(tape: Builder, start: Any, end: Any, step: Any, maxlen: int = 0) -> Value:
    table.require("step", table.to_python(step) == 0, False)
    return tape.op("Range", *(tape.reshape(x) for x in tape.promote(start, end, step)))


@converts("Arange")
def arange(tape: Builder, start: Any, end: Any, step: Any, dtype: DType | None = None) -> Value:
    return tape.tensor(range_(tape, start, end, step), dtype)


@converts("Shape", "TensorShape", "DynamicShape")
def shape(tape: Builder, x: Any) -> tuple[Size, ...]:
    return tape.sizes(x.pairs)[:-1] if isinstance(x, Complex) else tape.sizes(tape.tensor(x))
