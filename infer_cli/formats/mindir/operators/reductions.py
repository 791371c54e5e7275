"""Reductions and ranking"""

from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, axis_of, static_size
from infer_cli.formats.mindir.table import DType, Ints, converts
from infer_cli.formats.tape import Value, ints

_INT32 = np.dtype(np.int32)


def _reduce(tape: Builder, operator: str, x: Value, axes: Ints | None, keep: bool) -> Value:
    """Add an ONNX reduction. With no `axes`, every axis is reduced."""
    chosen = sorted({axis_of(x, axis) for axis in axes or range(x.rank)})
    if not x.rank:
        return x
    if operator == "ReduceMean" and x.rank == 4 and chosen == [2, 3] and x.dtype.kind == "f":
        pooled = tape.op("GlobalAveragePool", x)  # Works in onnxruntime's blocked layout.
        return pooled if keep else tape.op("Flatten", pooled)
    narrow = x.dtype.kind in "biu" and x.dtype.itemsize < 4
    x = tape.cast(x, np.int32) if narrow else x
    return tape.op(operator, x, ints(*chosen), keepdims=int(keep))


def _register(operator: str, *primitives: str) -> None:
    @converts(*primitives)
    def convert(tape: Builder, x: Value, axis: Ints | None = (), keep_dims: bool = False) -> Value:
        return _reduce(tape, operator, x, axis, keep_dims)


def _register_with_dtype(operator: str, primitive: str) -> None:
    @converts(primitive)
    def convert(
        tape: Builder, x: Value, dim: Ints | None, keepdim: bool, dtype: DType | None = None
    ) -> Value:
        return _reduce(tape, operator, tape.tensor(x, dtype), dim, keepdim)


_register("ReduceMean", "ReduceMean")
_register("ReduceMax", "ReduceMax", "ReduceAny", "Max")
_register("ReduceMin", "ReduceMin", "ReduceAll", "Min")
_register("ReduceProd", "ReduceProd")
_register("ReduceLogSumExp", "LogSumExp")
_register_with_dtype("ReduceMean", "MeanExt")
_register_with_dtype("ReduceSum", "SumExt")
_register_with_dtype("ReduceProd", "ProdExt")


@converts("ReduceSum")
def reduce_sum(
    tape: Builder,
    x: Value,
    axis: Ints | None = (),
    keep_dims: bool = False,
    skip_mode: bool = False,
) -> Value:
    return x if skip_mode and not axis else _reduce(tape, "ReduceSum", x, axis, keep_dims)


@converts("Var")
def variance(tape: Builder, x: Value, dim: Ints | None, correction: int, keepdim: bool) -> Value:
    centred = tape.op("Sub", x, _reduce(tape, "ReduceMean", x, dim, True))
    sizes = tape.vector([tape.size(x, axis) for axis in dim or range(x.rank)])
    count = tape.op("Sub", tape.op("ReduceProd", sizes, keepdims=0), correction)
    squares = _reduce(tape, "ReduceSumSquare", centred, dim, keepdim)
    return tape.op("Div", squares, tape.cast(count, x.dtype))


@converts("Std")
def std(tape: Builder, x: Value, dim: Ints | None, correction: int, keepdim: bool) -> Value:
    return tape.op("Sqrt", variance(tape, x, dim, correction, keepdim))


@converts("ReduceStd")
def reduce_std(
    tape: Builder, x: Value, axis: Ints = (), unbiased: bool = True, keep_dims: bool = False
) -> tuple[Value, Value]:
    return std(tape, x, axis, unbiased, keep_dims), _reduce(tape, "ReduceMean", x, axis, keep_dims)


@converts("LinalgVectorNorm", "Norm")
def vector_norm(
    tape: Builder, x: Value, p: float, dim: Ints | None, keepdim: bool, dtype: DType | None = None
) -> Value:
    x = tape.tensor(x, dtype)
    if p in (1, 2):
        return _reduce(tape, f"ReduceL{int(p)}", x, dim, keepdim)
    absolute = tape.op("Abs", x)
    if np.isinf(p):
        return _reduce(tape, "ReduceMax" if p > 0 else "ReduceMin", absolute, dim, keepdim)
    if p == 0:
        return _reduce(tape, "ReduceSum", tape.op("Sign", absolute), dim, keepdim)
    total = _reduce(tape, "ReduceSum", tape.op("Pow", absolute, p), dim, keepdim)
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


def _register_extremes(word: str) -> None:
    """Convert the operators that find the position of the largest (`Max`) or smallest element."""

    def position(tape: Builder, x: Value, axis: int, keep: bool) -> Value:
        return tape.op(f"Arg{word}", x, axis=axis_of(x, axis), keepdims=int(keep))

    @converts(f"Arg{word.lower()}")
    def arg(tape: Builder, x: Value, axis: int = -1, output_type: DType = _INT32) -> Value:
        return tape.cast(position(tape, x, axis, False), output_type)

    @converts(f"Arg{word}Ext")
    def arg_ext(tape: Builder, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is not None:
            return position(tape, x, dim, keepdim)
        flat = position(tape, tape.reshape(x, -1), 0, False)
        return tape.reshape(flat, *[1] * x.rank) if keepdim else flat

    @converts(f"Arg{word}WithValue", redundant=("dimension",))
    def index_and_value(tape: Builder, x: Value, axis: int = 0, keep_dims: bool = False) -> Any:
        value = _reduce(tape, f"Reduce{word}", x, (axis,), keep_dims)
        return position(tape, x, axis, keep_dims), value

    @converts(f"{word}Dim")
    def value_and_index(tape: Builder, x: Value, axis: int = 0, keep_dims: bool = False) -> Any:
        return index_and_value(tape, x, axis, keep_dims)[::-1]


_register_extremes("Max")
_register_extremes("Min")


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
