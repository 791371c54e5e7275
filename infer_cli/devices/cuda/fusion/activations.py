"""Recognising a spelt-out activation by its values, since every exporter spells it differently."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto

from infer_cli.devices.cuda.fusion.matching import Matcher, in_place_of
from infer_cli.formats.rewriting import attributes
from infer_cli.support.arrays import Array

# Close together where activations bend, and far out too, where a Clip might hide.
_FAR = np.logspace(1, 38, 38)
_X = np.concatenate([-_FAR, np.linspace(-8, 8, 129), _FAR])
_TOLERANCE = 2e-5  # Exporters round their constants. The two kinds of GELU differ by 5e-4.


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


_OPERATORS: dict[str, Callable[..., Array]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Pow": np.power,
    "Erf": np.vectorize(math.erf), "Tanh": np.tanh, "Sigmoid": _sigmoid,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Clip": lambda x, low=-math.inf, high=math.inf: np.clip(x, low, high),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
}  # fmt: skip
_ACTIVATIONS: list[tuple[str, dict[str, Any], Array]] = [
    ("Gelu", {}, _X * (1 + _OPERATORS["Erf"](_X / math.sqrt(2))) / 2),
    ("Gelu", {"approximate": "tanh"}, _X * _sigmoid(1.5957691 * (_X + 0.044715 * _X**3))),
    ("Swish", {}, _X * _sigmoid(_X)),
    ("Swish", {"alpha": 1.702}, _X * _sigmoid(1.702 * _X)),  # CLIP's quick GELU.
    ("HardSwish", {}, _X * np.clip(_X / 6 + 0.5, 0, 1)),
    ("Mish", {}, _X * np.tanh(np.logaddexp(0, _X))),
]


class ActivationFinder:
    """A rule that tabulates each value which is a function of just one earlier value."""

    def __init__(self) -> None:
        self._functions: dict[str, tuple[str, Array]] = {}  # That value's name, and the table.

    def __call__(self, graph: Matcher, node: NodeProto) -> NodeProto | None:
        if node.op_type not in _OPERATORS or not all(node.input):
            return None
        arguments, operands = set[str](), list[Array | float]()
        for name in node.input:
            if (number := graph.number(node, name)) is None:
                argument, table = self._functions.get(name, (name, _X))
                arguments.add(argument)
            operands.append(table if number is None else number)
        if len(arguments) != 1:
            return None
        with np.errstate(all="ignore"):
            table = _OPERATORS[node.op_type](*operands, **attributes(node))
        for operator, settings, expected in _ACTIVATIONS:
            if np.allclose(table, expected, _TOLERANCE, _TOLERANCE):
                return in_place_of(node, operator, [*arguments], **settings)
        self._functions[node.output[0]] = arguments.pop(), table
        return None
