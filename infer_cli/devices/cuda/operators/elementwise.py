"""Operators that work element by element, and softmax."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import aligned, dim, only, operator
from infer_cli.formats.tape import type_code

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": torch.abs, "Ceil": torch.ceil, "Cos": torch.cos, "Erf": torch.erf, "Floor": torch.floor,
    "HardSwish": F.hardswish, "Identity": lambda x: x, "Mish": F.mish, "Neg": torch.neg,
    "Not": torch.logical_not, "Relu": torch.relu, "Round": torch.round, "Sigmoid": torch.sigmoid,
    "Sign": torch.sign, "Sin": torch.sin, "Softplus": F.softplus, "Softsign": F.softsign,
    "Sqrt": torch.sqrt, "Tanh": torch.tanh, "Log": torch.log,
}  # fmt: skip
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add Sum": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Max": torch.maximum,
    "Min": torch.minimum, "Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge,
    "Less": torch.lt, "LessOrEqual": torch.le, "And": torch.logical_and, "Or": torch.logical_or,
    "Xor": torch.logical_xor, "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
}  # fmt: skip


def _fold_left(function: Callable[[Tensor, Tensor], Tensor], *stacks: Tensor) -> Tensor:
    return functools.reduce(function, aligned(*stacks))


for _name, _unary in _UNARY.items():
    operator(_name)(_unary)
for _name, _binary in _BINARY.items():
    operator(_name)(functools.partial(_fold_left, _binary))
operator("Exp", precision="wide")(torch.exp)
operator("Reciprocal", precision="wide")(torch.reciprocal)
operator("Pow", precision="wide")(lambda x, y: torch.pow(*aligned(x, y)).to(x.dtype))
operator("Where")(lambda *stacks: torch.where(*aligned(*stacks)))
operator("Gelu")(F.gelu)
operator("LeakyRelu")(lambda x, alpha=0.01: F.leaky_relu(x, alpha))
operator("Swish")(lambda x, alpha=1: F.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x))
operator("Elu")(F.elu)
operator("Selu")(lambda x, alpha=1.67326319, gamma=1.05070102: gamma * F.elu(x, alpha))
operator("HardSigmoid")(lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp_(0, 1))
operator("Dropout", (1, 2), objection=only())(lambda x, *unused, seed=0: x)
operator("Softmax")(lambda x, axis=-1: torch.softmax(x, dim(axis)))
operator("LogSoftmax")(lambda x, axis=-1: torch.log_softmax(x, dim(axis)))

DTYPE_NAMES = "float16 float32 float64 uint8 int8 int16 int32 int64 bool".split()
_TYPES: dict[int, torch.dtype] = {type_code(name): getattr(torch, name) for name in DTYPE_NAMES}


@operator("Cast", objection=only(to=list(_TYPES)))
def cast(x: Tensor, to: int, narrow: torch.dtype, **unused: Any) -> Tensor:
    """Cast, except that a value in the narrow type stands for float32 and so stays as it is."""
    return x if _TYPES[to] == torch.float32 and x.dtype == narrow else x.to(_TYPES[to])


@operator("Clip", (1, 2))
def clip(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = (end[0] if isinstance(end, list) else end for end in (low, high))
    if x.dtype == torch.float16 and any(end and abs(end) < 1e-4 for end in (low, high)):
        x = x.float()  # Float16 would round the bound to the zero that it is there to avoid.
    largest = torch.finfo(x.dtype).max if x.is_floating_point() else math.inf
    low, high = (None if end is None or abs(end) > largest else end for end in (low, high))
    return x if low is None and high is None else x.clamp(low, high)
