"""Activations"""

from typing import Annotated, Any

from infer_cli.formats.mindir.builder import Builder, axis_of, static_size
from infer_cli.formats.mindir.table import DType, Ints, converts
from infer_cli.formats.tape import Value, ints


@converts("ReLU", "InplaceReLU", operator="Relu", attributes={})
@converts("Sigmoid", operator="Sigmoid", attributes={})
@converts("Tanh", operator="Tanh", attributes={})
@converts("Mish", "MishExt", operator="Mish", attributes={})
@converts("SeLU", "SeLUExt", operator="Selu", attributes={})
@converts("Softplus", operator="Softplus", attributes={})
@converts("Softsign", operator="Softsign", attributes={})
@converts("GeLU", "Gelu", operator="Gelu", attributes={"approximate": "tanh"})
@converts("HSigmoid", operator="HardSigmoid", attributes={"alpha": 1 / 6, "beta": 0.5})
@converts("HSwish", operator="HardSwish", attributes={})
def activation(tape: Builder, operator: str, attributes: dict[str, Any], x: Value) -> Value:
    return tape.op(operator, tape.as_float(x), **attributes)


@converts("SiLU", "InplaceSiLU", slope=1)
@converts("FastGeLU", "FastGelu", slope=1.702)
def swish(tape: Builder, slope: float, x: Value) -> Value:
    return tape.op("Mul", x, tape.op("Sigmoid", x if slope == 1 else tape.op("Mul", x, slope)))


@converts("GeluExt")
def gelu(tape: Builder, x: Value, approximate: Annotated[str, ("none", "tanh")] = "none") -> Value:
    return tape.op("Gelu", x, approximate=approximate)


@converts("Elu", "EluExt")
def elu(tape: Builder, x: Value, alpha: float = 1.0) -> Value:
    return tape.op("Elu", x, alpha=alpha)


@converts("CeLU", redundant=("alpha2",))
def celu(tape: Builder, x: Value, alpha: float = 1.0) -> Value:
    return tape.op("Mul", tape.op("Elu", tape.op("Div", x, alpha)), alpha)


@converts("LeakyReLUExt")
def leaky_relu(tape: Builder, x: Value, negative_slope: float = 0.01) -> Value:
    return tape.op("LeakyRelu", x, alpha=negative_slope)


@converts("PReLU")
def prelu(tape: Builder, x: Value, slope: Value) -> Value:
    return tape.op("PRelu", x, tape.per_channel(tape.cast(slope, x.dtype), x.rank))


@converts("Hardtanh", "InplaceHardtanh")
@converts("ReLU6", low=0, high=6)
def hardtanh(tape: Builder, x: Value, low: float = -1, high: float = 1) -> Value:
    return tape.op("Clip", x, low, high)


@converts("SoftplusExt")
def softplus(tape: Builder, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = tape.op("Mul", x, beta)
    smooth = tape.op("Div", tape.op("Softplus", scaled), beta)
    return tape.op("Where", tape.op("Greater", scaled, threshold), x, smooth)


@converts("HShrink", is_soft=False)
@converts("SoftShrink", is_soft=True)
def shrink(tape: Builder, is_soft: bool, x: Value, lambd: float = 0.5) -> Value:
    return tape.op("Shrink", x, lambd=lambd, bias=lambd if is_soft else None)


@converts("GLU")
def glu(tape: Builder, x: Value, axis: int = -1) -> Value:
    values, gates = tape.ops("Split", 2, x, ints(*[static_size(x, axis) // 2] * 2), axis=axis)
    return tape.op("Mul", values, tape.op("Sigmoid", gates))


@converts("Softmax")
def softmax(tape: Builder, x: Value, axis: Ints = (-1,)) -> Value:
    if len(axis) == 1:
        return tape.op("Softmax", x, axis=axis_of(x, axis[0]))
    return tape.op("Exp", tape.op("Sub", x, tape.op("ReduceLogSumExp", x, ints(*axis))))


@converts("LogSoftmax", "LogSoftmaxExt")
def log_softmax(
    tape: Builder, x: Value, axis: int | None = -1, dtype: DType | None = None
) -> Value:
    if axis is None:
        axis = 0 if x.rank in (0, 1, 3) else 1
    return tape.op("LogSoftmax", tape.tensor(x, dtype), axis=axis_of(x, axis))
