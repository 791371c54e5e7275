"""Element-wise arithmetic, comparisons and casts"""

from functools import reduce
from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Complex
from infer_cli.formats.mindir.operators import fourier
from infer_cli.formats.mindir.table import DType, converts, require
from infer_cli.formats.tape import Value, ints


@converts("Sqrt", "Erf", "Sin", "Cos", "Floor", "Ceil", "Reciprocal", needs_floats=True)
@converts("Neg", "Sign", needs_floats=False)
def unary(tape: Builder, primitive: str, needs_floats: bool, x: Value) -> Value:
    return tape.op(primitive, tape.as_float(x) if needs_floats else x)


@converts("Exp", "Log")
def base_e(
    tape: Builder, primitive: str, x: Value, base: float = -1, scale: float = 1, shift: float = 0
) -> Value:
    require("base, scale and shift", (base, scale, shift), (-1, 1, 0))  # A base of -1 is e.
    return tape.op(primitive, tape.as_float(x))


@converts("Maximum", operator="Max")
@converts("Minimum", operator="Min")
@converts("Less", "LessScalar", operator="Less")
@converts("LessEqual", operator="LessOrEqual")
@converts("Greater", operator="Greater")
@converts("GreaterEqual", "GreaterEqualScalar", operator="GreaterOrEqual")
@converts("Equal", "EqScalar", operator="Equal")
def compare(tape: Builder, operator: str, a: Any, b: Any) -> Value:
    a, b = tape.promote(a, b)
    if a.dtype == bool and operator != "Equal":
        a, b = tape.cast(a, np.int32), tape.cast(b, np.int32)
    return tape.op(operator, a, b)


@converts("LogicalAnd", "LogicalOr")
def logical(tape: Builder, primitive: str, a: Value, b: Value) -> Value:
    return tape.op(primitive.removeprefix("Logical"), tape.cast(a, bool), tape.cast(b, bool))


@converts("Add", "TensorAdd", "AddV2", "AddExt", "AddScalar", operator="Add")
@converts("InplaceAddExt", "InplaceAddsExt", operator="Add")
@converts("Sub", "SubExt", "SubScalar", "InplaceSubExt", "InplaceSubScalar", operator="Sub")
@converts("Mul", "Muls", "InplaceMul", "InplaceMuls", operator="Mul", alpha=1)
def combine(tape: Builder, operator: str, a: Any, b: Any, alpha: float = 1) -> Value | Complex:
    """Apply Add, Sub or Mul to `a` and `alpha * b`, which may be complex."""
    if isinstance(a, Complex) or isinstance(b, Complex):
        require("alpha", alpha, 1)
        return fourier.combine(tape, operator, a, b)
    a, b = (tape.cast(x, np.int32) if x.dtype == bool else x for x in tape.promote(a, b))
    return tape.op(operator, a, b if alpha == 1 else tape.op("Mul", b, alpha))


@converts("AddN", redundant=("n", "N"))
def add_n(tape: Builder, terms: Any) -> Value:
    return reduce(lambda a, b: tape.op("Add", a, b), tape.promote(*terms))


@converts("Div", "RealDiv", "Divs", "InplaceDiv", "InplaceDivs")
def divide(tape: Builder, a: Any, b: Any) -> Value:
    return tape.op("Div", *map(tape.as_float, tape.promote(a, b)))


@converts("FloorDiv", "FloorDivScalar")
def floor_divide(tape: Builder, a: Any, b: Any) -> Value:
    a, b = tape.promote(a, b)
    if a.dtype.kind == "f":
        return tape.op("Floor", tape.op("Div", a, b))
    return tape.op("Div", tape.op("Sub", a, tape.op("Mod", a, b)), b)


@converts("FloorMod", "RemainderTensorTensor", "RemainderTensorScalar")
def remainder(tape: Builder, a: Any, b: Any) -> Value:
    a, b = tape.promote(a, b)
    return tape.op("Sub", a, tape.op("Mul", floor_divide(tape, a, b), b))


@converts("Pow", "PowTensorScalar", "PowScalarTensor")
def power(tape: Builder, base: Any, exponent: Any) -> Value:
    return tape.op("Pow", *tape.promote(base, exponent))


@converts("Square")
def square(tape: Builder, x: Value) -> Value:
    return tape.op("Mul", x, x)


@converts("Rsqrt")
def rsqrt(tape: Builder, x: Value) -> Value:
    return tape.op("Reciprocal", tape.op("Sqrt", tape.as_float(x)))


@converts("Log1p")
def log1p(tape: Builder, x: Value) -> Value:
    return tape.op("Log", tape.op("Add", tape.as_float(x), 1))


@converts("Abs", "ComplexAbs")
def absolute(tape: Builder, x: Any) -> Value:
    if isinstance(x, Complex):
        return tape.op("ReduceL2", x.pairs, ints(-1), keepdims=0)
    return tape.op("Abs", tape.tensor(x))


@converts("Round")
def round_(tape: Builder, x: Value, decimals: int = 0) -> Value:
    require("decimals", decimals, 0)
    return tape.op("Round", tape.as_float(x))


@converts("NotEqual")
def not_equal(tape: Builder, a: Any, b: Any) -> Value:
    return tape.op("Not", tape.op("Equal", *tape.promote(a, b)))


@converts("LogicalNot", "BoolNot", "bool_not")
def logical_not(tape: Builder, x: Value) -> Value:
    return tape.op("Not", tape.cast(x, bool))


@converts("ClampScalar", "ClampTensor", "ClipByValue")
def clamp(tape: Builder, x: Value, low: Any = None, high: Any = None) -> Value:
    for operator, limit in (("Max", low), ("Min", high)):
        if limit is not None:
            x = tape.op(operator, *tape.promote(x, limit))
    return x


@converts("Select", "SelectV2")
def select(tape: Builder, condition: Value, a: Any, b: Any) -> Value:
    a, b = tape.promote(a, b)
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
    return tape.tensor(fourier.real_part(tape, x) if isinstance(x, Complex) else x, dst_type)


@converts("Load", "Identity", "identity", "StopGradient", "stop_gradient", "Contiguous", "Clone")
@converts("TensorMove", "Copy")
def identity(tape: Builder, x: Any) -> Any:
    return x
