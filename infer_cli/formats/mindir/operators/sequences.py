"""Tuples and plain numbers, as in graphs with dynamic shapes"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from infer_cli.formats.mindir import table
from infer_cli.formats.mindir.builder import Builder
from infer_cli.formats.mindir.table import DType, converts, size_items
from infer_cli.formats.tape import InvalidGraph, Value


@converts("TensorToTuple", "TensorToList", "TupleToList", "ListToTuple")
def to_tuple(tape: Builder, x: Any) -> tuple[Any, ...]:
    if type(x) is not tuple and not isinstance(x, Value):
        raise InvalidGraph("its input is not a tuple")
    return x if isinstance(x, tuple) else size_items(tape, x)


@converts("TupleGetItem", "tuple_getitem", "ListGetItem", "list_getitem", "RealTupleGetItem")
def get_item(tape: Builder, sequence: Any, index: int) -> Any:
    return to_tuple(tape, sequence)[index]


@converts("SequenceAdd")
def join(tape: Builder, first: Any, second: Any) -> tuple[Any, ...]:
    return to_tuple(tape, first) + to_tuple(tape, second)


@converts("SequenceSlice")
def slice_(tape: Builder, sequence: Any, start: int, stop: int, step: int) -> tuple[Any, ...]:
    return to_tuple(tape, sequence)[start:stop:step]


@converts("TupleToTensor", "ListToTensor", "ScalarToTensor", "ScalarCast")
def to_tensor(tape: Builder, x: Any, dtype: DType | None = None) -> Value:
    return tape.tensor(x, dtype)


@converts("TensorToScalar")
def to_scalar(tape: Builder, x: Value) -> Value:
    return tape.reshape(x)


@converts("Size")
def size(tape: Builder, x: Value) -> Value:
    return tape.op("Size", x)


@converts("ScalarAdd", on_numbers=operator.add, on_tensors="Add")
@converts("ScalarSub", on_numbers=operator.sub, on_tensors="Sub")
@converts("ScalarMul", on_numbers=operator.mul, on_tensors="Mul")
@converts("ScalarDiv", on_numbers=operator.truediv, on_tensors="Div")
@converts("ScalarFloorDiv", "ScalarFloordiv", on_numbers=operator.floordiv, on_tensors="FloorDiv")
@converts("ScalarMod", on_numbers=operator.mod, on_tensors="FloorMod")
@converts("ScalarEq", on_numbers=operator.eq, on_tensors="Equal")
@converts("ScalarLt", on_numbers=operator.lt, on_tensors="Less")
@converts("ScalarLe", on_numbers=operator.le, on_tensors="LessEqual")
@converts("ScalarGt", on_numbers=operator.gt, on_tensors="Greater")
@converts("ScalarGe", on_numbers=operator.ge, on_tensors="GreaterEqual")
def scalar(tape: Builder, on_numbers: Callable[..., Any], on_tensors: str, a: Any, b: Any) -> Any:
    """Compute the result now for two numbers, or else convert the primitive `on_tensors`."""
    if isinstance(a, int | float) and isinstance(b, int | float):
        return on_numbers(a, b)
    return table.apply(tape, on_tensors, [a, b], {})


@converts("ScalarBool")
def to_bool(tape: Builder, x: Value) -> Value:
    return tape.cast(x, np.bool_)
