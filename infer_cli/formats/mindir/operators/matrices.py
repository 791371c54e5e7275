"""Matrix products"""

from typing import Any

from infer_cli.formats.mindir.builder import Builder
from infer_cli.formats.mindir.table import converts
from infer_cli.formats.tape import Value

_REDUNDANT = ("transpose_x1", "transpose_x2", "adj_x1", "adj_x2")


@converts("MatMul", "BatchMatMul", "MatMulExt", "BatchMatMulExt", "Mm", redundant=_REDUNDANT)
def matmul(
    tape: Builder, a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    a, b = tape.promote(a, b)
    if a.rank == b.rank == 2 and a.dtype.kind == "f":
        return tape.op("Gemm", a, b, transA=int(transpose_a), transB=int(transpose_b))
    a = tape.swap(a, -1, -2) if transpose_a else a
    return tape.op("MatMul", a, tape.swap(b, -1, -2) if transpose_b else b)


@converts("Dense", redundant=("has_bias",))
def dense(tape: Builder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    product = matmul(tape, x, tape.cast(weight, x.dtype), transpose_b=weight.rank > 1)
    return tape.op("Add", product, tape.cast(bias, x.dtype)) if bias else product


@converts("Addmm", "Baddbmm")
def addmm(tape: Builder, x: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = matmul(tape, a, b)
    product = product if alpha == 1 else tape.op("Mul", product, alpha)
    return tape.op("Add", product, x if beta == 1 else tape.op("Mul", x, beta)) if beta else product


@converts("Einsum")
def einsum(tape: Builder, operands: Any, equation: str) -> Value:
    return tape.op("Einsum", *tape.promote(*operands), equation=equation.replace(" ", ""))
