"""Reductions and ranking"""

from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, axis_of, static_size
from infer_cli.formats.mindir.table import DType, Ints, converts
from infer_cli.formats.tape import Value, ints

Axes = Ints | None  # None and the empty tuple both mean every axis.

_INT32 = np.dtype(np.int32)


@converts("ReduceMean", operator="ReduceMean")
@converts("ReduceMax", "ReduceAny", "Max", operator="ReduceMax")
@converts("ReduceMin", "ReduceAll", "Min", operator="ReduceMin")
@converts("ReduceProd", operator="ReduceProd")
@converts("LogSumExp", operator="ReduceLogSumExp")
def reduce(
    tape: Builder, operator: str, x: Value, axis: Axes = (), keep_dims: bool = False
) -> Value:
    chosen = sorted({axis_of(x, dim) for dim in axis or range(x.rank)})
    if not x.rank:
        return x
    if operator == "ReduceMean" and x.rank == 4 and chosen == [2, 3] and x.dtype.kind == "f":
        pooled = tape.op("GlobalAveragePool", x)  # Works in onnxruntime's blocked layout.
        return pooled if keep_dims else tape.op("Flatten", pooled)
    narrow = x.dtype.kind in "biu" and x.dtype.itemsize < 4
    x = tape.cast(x, np.int32) if narrow else x
    return tape.op(operator, x, ints(*chosen), keepdims=int(keep_dims))


@converts("MeanExt", operator="ReduceMean")
@converts("SumExt", operator="ReduceSum")
@converts("ProdExt", operator="ReduceProd")
def reduce_ext(
    tape: Builder, operator: str, x: Value, dim: Axes, keepdim: bool, dtype: DType | None = None
) -> Value:
    return reduce(tape, operator, tape.tensor(x, dtype), dim, keepdim)


@converts("ReduceSum")
def reduce_sum(
    tape: Builder, x: Value, axis: Axes = (), keep_dims: bool = False, skip_mode: bool = False
) -> Value:
    return x if skip_mode and not axis else reduce(tape, "ReduceSum", x, axis, keep_dims)


@converts("Var")
def variance(tape: Builder, x: Value, dim: Axes, correction: int, keepdim: bool) -> Value:
    centred = tape.op("Sub", x, reduce(tape, "ReduceMean", x, dim, True))
    sizes = tape.vector([tape.size(x, axis) for axis in dim or range(x.rank)])
    count = tape.op("Sub", tape.op("ReduceProd", sizes, keepdims=0), correction)
    squares = reduce(tape, "ReduceSumSquare", centred, dim, keepdim)
    return tape.op("Div", squares, tape.cast(count, x.dtype))


@converts("Std")
def std(tape: Builder, x: Value, dim: Axes, correction: int, keepdim: bool) -> Value:
    return tape.op("Sqrt", variance(tape, x, dim, correction, keepdim))


@converts("ReduceStd")
def reduce_std(
    tape: Builder, x: Value, axis: Ints = (), unbiased: bool = True, keep_dims: bool = False
) -> tuple[Value, Value]:
    return std(tape, x, axis, unbiased, keep_dims), reduce(tape, "ReduceMean", x, axis, keep_dims)


@converts("LinalgVectorNorm", "Norm")
def vector_norm(
    tape: Builder, x: Value, p: float, dim: Axes, keepdim: bool, dtype: DType | None = None
) -> Value:
    x = tape.tensor(x, dtype)
    if p in (1, 2):
        return reduce(tape, f"ReduceL{int(p)}", x, dim, keepdim)
    absolute = tape.op("Abs", x)
    if np.isinf(p):
        return reduce(tape, "ReduceMax" if p > 0 else "ReduceMin", absolute, dim, keepdim)
    if p == 0:
        return reduce(tape, "ReduceSum", tape.op("Sign", absolute), dim, keepdim)
    total = reduce(tape, "ReduceSum", tape.op("Pow", absolute, p), dim, keepdim)
    return tape.op("Pow", total, 1 / p)


@converts("LpNorm")
def lp_norm(
    tape: Builder,
    x: Value,
    axis: Ints,
    p: float = 2,
    keep_dims: bool = False,
    epsilon: float = 1e-12,
) -> Value:
    return tape.op("Max", vector_norm(tape, x, p, axis, keep_dims), epsilon)


@converts("CumSum")
def cumsum(
    tape: Builder, x: Value, axis: int, exclusive: bool = False, reverse: bool = False
) -> Value:
    return tape.op("CumSum", x, np.array(axis), exclusive=int(exclusive), reverse=int(reverse))


@converts("CumsumExt")
def cumsum_ext(tape: Builder, x: Value, dim: int, dtype: DType | None = None) -> Value:
    return cumsum(tape, tape.tensor(x, dtype), dim)


@converts("ArgMaxExt", extreme="Max")
@converts("ArgMinExt", extreme="Min")
def position(
    tape: Builder, extreme: str, x: Value, dim: int | None = None, keepdim: bool = False
) -> Value:
    """Return where the largest element is if `extreme` is `Max`, or the smallest if it is `Min`."""
    if dim is not None:
        return tape.op(f"Arg{extreme}", x, axis=axis_of(x, dim), keepdims=int(keepdim))
    flat = position(tape, extreme, tape.reshape(x, -1), 0)
    return tape.reshape(flat, *[1] * x.rank) if keepdim else flat


@converts("Argmax", extreme="Max")
@converts("Argmin", extreme="Min")
def typed_position(
    tape: Builder, extreme: str, x: Value, axis: int = -1, output_type: DType = _INT32
) -> Value:
    return tape.cast(position(tape, extreme, x, axis), output_type)


@converts("ArgMaxWithValue", "ArgMinWithValue", redundant=("dimension",))
@converts("MaxDim", "MinDim")
def position_and_value(
    tape: Builder, primitive: str, x: Value, axis: int = 0, keep_dims: bool = False
) -> tuple[Value, Value]:
    extreme = "Max" if "Max" in primitive else "Min"
    value = reduce(tape, f"Reduce{extreme}", x, (axis,), keep_dims)
    index = position(tape, extreme, x, axis, keep_dims)
    return (index, value) if primitive.startswith("Arg") else (value, index)


@converts("TopkExt")
def top_k_ext(
    tape: Builder, x: Value, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, ...]:
    """Return the values and indices, always sorted: `sorted=False` allows any order."""
    return tuple(tape.ops("TopK", 2, x, tape.vector(k), axis=axis_of(x, dim), largest=int(largest)))


@converts("TopK")
def top_k(tape: Builder, x: Value, k: Any, sorted: bool = True) -> tuple[Value, Value]:
    values, indices = top_k_ext(tape, x, k)
    return values, tape.cast(indices, np.int32)


@converts("Sort")
def sort(tape: Builder, x: Value, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    values, indices = top_k_ext(tape, x, static_size(x, axis), axis, descending)
    return values, tape.cast(indices, np.int32)
