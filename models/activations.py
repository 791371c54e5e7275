"""Activation functions, by the names that timm and transformers give them."""

from collections.abc import Callable

from infer_cli.formats.tape import Tape, Value

_ROWS: dict[str, Callable[[Tape, Value], Value]] = {
    "relu": lambda tape, x: tape.op("Relu", x),
    "relu6": lambda tape, x: tape.op("Clip", x, 0, 6),
    "leaky_relu": lambda tape, x: tape.op("LeakyRelu", x, alpha=0.01),
    "elu": lambda tape, x: tape.op("Elu", x),
    "tanh": lambda tape, x: tape.op("Tanh", x),
    "mish": lambda tape, x: tape.op("Mish", x),
    "sigmoid": lambda tape, x: tape.op("Sigmoid", x),
    "hard_sigmoid": lambda tape, x: tape.op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "hard_swish hardswish": lambda tape, x: tape.op("HardSwish", x),
    "silu swish": lambda tape, x: tape.op("Mul", x, tape.op("Sigmoid", x)),
    "quick_gelu": lambda tape, x: tape.op("Mul", x, tape.op("Sigmoid", tape.op("Mul", x, 1.702))),
    "gelu gelu_python": lambda tape, x: tape.op("Gelu", x),
    "gelu_new gelu_fast gelu_pytorch_tanh gelu_tanh": (
        lambda tape, x: tape.op("Gelu", x, approximate="tanh")
    ),
}
ACTIVATIONS = {name: function for names, function in _ROWS.items() for name in names.split()}
