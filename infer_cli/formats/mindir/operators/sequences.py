"""Tuples and plain numbers, as in graphs with dynamic shapes"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from infer_cli.formats.mindir import table
from infer_cli.formats.mindir.builder import Builder
from infer_cli.formats.mindir.table import DType, converts, size_items
from infer_cli.formats.tape import InvalidGraph, Value


def _items(tape: Builder, sequence: Any) -> tuple[Any, ...]:
    if type(sequence) is not tuple and not isinstance(sequence, Value):
        raise InvalidGraph("its input is not a tuple")
    return sequence if isinstance(sequence, tuple) else size_items(tape, sequence)


@converts("TupleGetItem", "tuple_getitem", "ListGetItem", "list_getitem", "RealTupleGetItem")
def get_item(tape: Builder, sequence: Any, index: int) -> Any:
    return _items(tape, sequence)[index]


@converts("SequenceAdd")
def join(tape: Builder, first: Any, second: Any) -> tuple[Any, ...]:
    return _items(tape, first) + _items(tape, second)


@converts("SequenceSlice")
def slice_(tape: Builder, sequence: Any, start: int, stop: int, step: int) -> tuple[Any, ...]:
    return _items(tape, sequence)[start:stop:step]


@converts("TensorToTuple", "TensorToList", "TupleToList", "ListToTuple")
def to_tuple(tape: Builder, x: Any) -> tuple[Any, ...]:
    return _items(tape, x)


@converts("TupleToTensor", "ListToTensor", "ScalarToTensor", "ScalarCast")
def to_tensor(tape: Builder, x: Any, dtype: DType | None = None) -> Value:
    return tape.tensor(x, dtype)


@converts("TensorToScalar")
def to_scalar(tape: Builder, x: Value) -> Value:
    return tape.reshape(x)


@converts("Size")
def size(tape: Builder, x: Value) -> Value:
    return tape.op("Size", x)


def _register_scalar(name: str, on_numbers: Callable[[Any, Any], Any], on_tensors: str) -> None:
    """Convert `Scalar<name>`: computed now for two numbers, or else as a tensor primitive."""

    @converts(f"Scalar{name}")
    def convert(tape: Builder, a: Any, b: Any) -> Any:
        if isinstance(a, int | float) and isinstance(b, int | float):
            return on_numbers(a, b)
        return table.apply(tape, on_tensors, [a, b], {})


_register_scalar("Add", operator.add, "Add")
_register_scalar("Sub", operator.sub, "Sub")
_register_scalar("Mul", operator.mul, "Mul")
_register_scalar("Div", operator.truediv, "Div")
_register_scalar("FloorDiv", operator.floordiv, "FloorDiv")
_register_scalar("Floordiv", operator.floordiv, "FloorDiv")
_register_scalar("Mod", operator.mod, "FloorMod")
_register_scalar("Eq", operator.eq, "Equal")
_register_scalar("Lt", operator.lt, "Less")
_register_scalar("Le", operator.le, "LessEqual")
_register_scalar("Gt", operator.gt, "Greater")
_register_scalar("Ge", operator.ge, "GreaterEqual")


@converts("ScalarBool")
def to_bool(tape: Builder, x: Value) -> Value:
    return tape.cast(x, np.bool_)
