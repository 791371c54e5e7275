"""Element-wise arithmetic, comparisons and casts"""

from functools import reduce
from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Complex, require
from infer_cli.formats.mindir.operators import fourier
from infer_cli.formats.mindir.table import DType, converts
from infer_cli.formats.tape import Value


def _unary(operator: str, *primitives: str, of_floats: bool = True) -> None:
    @converts(*primitives)
    def convert(tape: Builder, x: Value) -> Value:
        return tape.op(operator, tape.floats(x) if of_floats else x)


def _natural(operator: str) -> None:
    @converts(operator)
    def convert(
        tape: Builder, x: Value, base: float = -1, scale: float = 1, shift: float = 0
    ) -> Value:
        require("base, scale and shift", (base, scale, shift), (-1, 1, 0))  # A base of -1 is e.
        return tape.op(operator, tape.floats(x))


def _binary(operator: str, *primitives: str) -> None:
    @converts(*primitives)
    def convert(tape: Builder, a: Any, b: Any) -> Value:
        a, b = tape.alike(a, b)
        if a.dtype == bool and operator != "Equal":
            a, b = tape.cast(a, np.int32), tape.cast(b, np.int32)
        return tape.op(operator, a, b)


def _logical(operator: str, primitive: str) -> None:
    @converts(primitive)
    def convert(tape: Builder, a: Value, b: Value) -> Value:
        return tape.op(operator, tape.cast(a, bool), tape.cast(b, bool))


for _name in ("Sqrt", "Erf", "Sin", "Cos", "Floor", "Ceil", "Reciprocal"):
    _unary(_name, _name)
_natural("Exp")
_natural("Log")
_unary("Neg", "Neg", of_floats=False)
_unary("Sign", "Sign", of_floats=False)
_binary("Max", "Maximum")
_binary("Min", "Minimum")
_binary("Less", "Less", "LessScalar")
_binary("LessOrEqual", "LessEqual")
_binary("Greater", "Greater")
_binary("GreaterOrEqual", "GreaterEqual", "GreaterEqualScalar")
_binary("Equal", "Equal", "EqScalar")
_logical("And", "LogicalAnd")
_logical("Or", "LogicalOr")


def _combine(tape: Builder, operator: str, a: Any, b: Any, alpha: float = 1) -> Value | Complex:
    if isinstance(a, Complex) or isinstance(b, Complex):
        require("alpha", alpha, 1)
        return fourier.combine(tape, operator, a, b)
    a, b = (tape.cast(x, np.int32) if x.dtype == bool else x for x in tape.alike(a, b))
    return tape.op(operator, a, b if alpha == 1 else tape.op("Mul", b, alpha))


@converts("Add", "TensorAdd", "AddV2", "AddExt", "AddScalar")
def add(tape: Builder, a: Any, b: Any, alpha: float = 1) -> Value | Complex:
    return _combine(tape, "Add", a, b, alpha)


@converts("Sub", "SubExt", "SubScalar")
def subtract(tape: Builder, a: Any, b: Any, alpha: float = 1) -> Value | Complex:
    return _combine(tape, "Sub", a, b, alpha)


@converts("Mul", "Muls")
def multiply(tape: Builder, a: Any, b: Any) -> Value | Complex:
    return _combine(tape, "Mul", a, b)


@converts("AddN", redundant=("n", "N"))
def add_n(tape: Builder, terms: Any) -> Value:
    return reduce(lambda a, b: tape.op("Add", a, b), tape.alike(*terms))


@converts("Div", "RealDiv", "Divs")
def divide(tape: Builder, a: Any, b: Any) -> Value:
    return tape.op("Div", *map(tape.floats, tape.alike(a, b)))


@converts("FloorDiv", "FloorDivScalar")
def floor_divide(tape: Builder, a: Any, b: Any) -> Value:
    a, b = tape.alike(a, b)
    if a.dtype.kind == "f":
        return tape.op("Floor", tape.op("Div", a, b))
    return tape.op("Div", tape.op("Sub", a, tape.op("Mod", a, b)), b)


@converts("FloorMod", "RemainderTensorTensor", "RemainderTensorScalar")
def remainder(tape: Builder, a: Any, b: Any) -> Value:
    a, b = tape.alike(a, b)
    return tape.op("Sub", a, tape.op("Mul", floor_divide(tape, a, b), b))


@converts("Pow", "PowTensorScalar", "PowScalarTensor")
def power(tape: Builder, base: Any, exponent: Any) -> Value:
    return tape.op("Pow", *tape.alike(base, exponent))


@converts("Square")
def square(tape: Builder, x: Value) -> Value:
    return tape.op("Mul", x, x)


@converts("Rsqrt")
def rsqrt(tape: Builder, x: Value) -> Value:
    return tape.op("Reciprocal", tape.op("Sqrt", tape.floats(x)))


@converts("Log1p")
def log1p(tape: Builder, x: Value) -> Value:
    return tape.op("Log", tape.op("Add", tape.floats(x), 1))


@converts("Abs", "ComplexAbs")
def absolute(tape: Builder, x: Any) -> Value:
    return fourier.magnitude(tape, x) if isinstance(x, Complex) else tape.op("Abs", tape.tensor(x))


@converts("Round")
def round_(tape: Builder, x: Value, decimals: int = 0) -> Value:
    require("decimals", decimals, 0)
    return tape.op("Round", tape.floats(x))


@converts("NotEqual")
def not_equal(tape: Builder, a: Any, b: Any) -> Value:
    return tape.op("Not", tape.op("Equal", *tape.alike(a, b)))


@converts("LogicalNot", "BoolNot", "bool_not")
def logical_not(tape: Builder, x: Value) -> Value:
    return tape.op("Not", tape.cast(x, bool))


@converts("ClampScalar", "ClampTensor", "ClipByValue")
def clamp(tape: Builder, x: Value, low: Any = None, high: Any = None) -> Value:
    for operator, limit in (("Max", low), ("Min", high)):
        if limit is not None:
            x = tape.op(operator, *tape.alike(x, limit))
    return x


@converts("Select", "SelectV2")
def select(tape: Builder, condition: Value, a: Any, b: Any) -> Value:
    a, b = tape.alike(a, b)
    wide = np.int32 if a.dtype.kind in "biu" and a.dtype.itemsize < 4 else a.dtype
    chosen = tape.op("Where", tape.cast(condition, bool), tape.cast(a, wide), tape.cast(b, wide))
    return tape.cast(chosen, a.dtype)


@converts("MaskedFill", "MaskedFillScalar")
def masked_fill(tape: Builder, x: Value, mask: Value, value: Value) -> Value:
    return select(tape, mask, tape.cast(value, x.dtype), x)


@converts("Cast", redundant=("SrcT", "DstT"))
def cast(tape: Builder, x: Any, dst_type: DType) -> Value | Complex:
    if dst_type.kind == "c":
        return fourier.as_complex(tape, x)
    return tape.tensor(fourier.real(tape, x) if isinstance(x, Complex) else x, dst_type)


@converts("Load", "Identity", "identity", "StopGradient", "stop_gradient", "Contiguous", "Clone")
@converts("TensorMove", "Copy")
def identity(tape: Builder, x: Any) -> Any:
    return x
