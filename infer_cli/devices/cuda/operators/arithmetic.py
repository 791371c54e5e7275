"""Element-wise operators, softmax, reductions, sorting and the Fourier transform."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import Ints, aligned, dim, only, operator
from infer_cli.formats.tape import type_code

_UNARY: dict[str, Callable[..., Tensor]] = {
    "Abs": torch.abs, "Ceil": torch.ceil, "Cos": torch.cos, "Erf": torch.erf, "Floor": torch.floor,
    "HardSwish": F.hardswish, "Identity": lambda x: x, "Mish": F.mish, "Neg": torch.neg,
    "Not": torch.logical_not, "Relu": torch.relu, "Round": torch.round, "Sigmoid": torch.sigmoid,
    "Sign": torch.sign, "Sin": torch.sin, "Softplus": F.softplus, "Softsign": F.softsign,
    "Sqrt": torch.sqrt, "Tanh": torch.tanh, "Log": torch.log, "Elu": F.elu, "Gelu": F.gelu,
    "IsNaN": torch.isnan,
}  # fmt: skip
_BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add Sum": torch.add, "Sub": torch.sub, "Mul": torch.mul, "Max": torch.maximum,
    "Min": torch.minimum, "Equal": torch.eq, "Greater": torch.gt, "GreaterOrEqual": torch.ge,
    "Less": torch.lt, "LessOrEqual": torch.le, "And": torch.logical_and, "Or": torch.logical_or,
    "Xor": torch.logical_xor, "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
}  # fmt: skip


def _fold_left(function: Callable[[Tensor, Tensor], Tensor], *stacks: Tensor) -> Tensor:
    return reduce(function, aligned(*stacks))


for _name, _unary in _UNARY.items():
    operator(_name)(_unary)
for _name, _binary in _BINARY.items():
    operator(_name)(partial(_fold_left, _binary))
operator("Exp", precision="wide")(torch.exp)
operator("Reciprocal", precision="wide")(torch.reciprocal)
operator("Pow", precision="wide")(lambda x, y: torch.pow(*aligned(x, y)).to(x.dtype))
operator("Where")(lambda *stacks: torch.where(*aligned(*stacks)))
operator("LeakyRelu")(lambda x, alpha=0.01: F.leaky_relu(x, alpha))
operator("Selu")(lambda x, alpha=1.67326319, gamma=1.05070102: gamma * F.elu(x, alpha))
operator("HardSigmoid")(lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp_(0, 1))
operator("Dropout", (1, 2), objection=only())(lambda x, *unused, seed=0: x)
operator("Softmax")(lambda x, axis=-1: torch.softmax(x, dim(axis)))
operator("LogSoftmax", precision="wide")(lambda x, axis=-1: torch.log_softmax(x, dim(axis)))

DTYPE_NAMES = "float16 float32 float64 uint8 int8 int16 int32 int64 bool".split()
_TYPES: dict[int, torch.dtype] = {type_code(name): getattr(torch, name) for name in DTYPE_NAMES}


@operator("Cast", objection=only(to=list(_TYPES)))
def cast(x: Tensor, to: int, narrow: torch.dtype, **unused: Any) -> Tensor:
    """Cast, except that a value in the narrow type stands for float32 and so stays as it is."""
    return x if _TYPES[to] == torch.float32 and x.dtype == narrow else x.to(_TYPES[to])


@operator("Swish")
def swish(x: Tensor, alpha: float = 1) -> Tensor:
    """The slope of softplus is sigmoid(alpha * x), so its gradient does this in a single pass."""
    y: Tensor = F.silu(x) if alpha == 1 else torch.ops.aten.softplus_backward(x, x, alpha, 20)
    return y


@operator("Clip", (1, 2))
def clip(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = (end[0] if isinstance(end, list) else end for end in (low, high))
    if x.dtype == torch.float16 and any(end and abs(end) < 1e-4 for end in (low, high)):
        x = x.float()  # Float16 would round the bound to the zero that it is there to avoid.
    largest = torch.finfo(x.dtype).max if x.is_floating_point() else math.inf
    low, high = (None if end is None or abs(end) > largest else end for end in (low, high))
    return x if low is None and high is None else x.clamp(low, high)


def _reduce(
    function: Callable[..., Tensor], x: Tensor, axes: Ints = None, **settings: int
) -> Tensor:
    if not axes and (settings.get("noop_with_empty_axes") or x.ndim == 1):
        return x.abs() if function is torch.linalg.vector_norm else x  # Each value stands alone.
    dims = [dim(axis) for axis in axes or range(x.ndim - 1)]
    return function(x, dim=dims, keepdim=bool(settings.get("keepdims", 1))).to(x.dtype)


def _extreme(largest: bool, x: Tensor, dim: list[int], keepdim: bool) -> Tensor:
    """Take a maximum or a minimum. That of no values is the opposite end of the type's range."""
    if x.numel():
        return (torch.amax if largest else torch.amin)(x, dim, keepdim)
    if x.dtype == torch.bool or x.is_floating_point():
        low, high = (0, 1) if x.dtype == torch.bool else (-math.inf, math.inf)
    else:
        low, high = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    return x.new_full(x.sum(dim, keepdim).shape, low if largest else high)


operator("ReduceMean", (1,))(partial(_reduce, torch.mean))
operator("ReduceMax", (1,))(partial(_reduce, partial(_extreme, True)))
operator("ReduceMin", (1,))(partial(_reduce, partial(_extreme, False)))
operator("ReduceSum", (1,), "wide")(partial(_reduce, torch.sum))
operator("ReduceL2", (1,), "wide")(partial(_reduce, torch.linalg.vector_norm))
operator("ReduceLogSumExp", (1,), "wide")(partial(_reduce, torch.logsumexp))


@operator("ArgMax", objection=only(select_last_index=[0]))
def arg_max(x: Tensor, axis: int = 0, keepdims: int = 1, **unused: Any) -> Tensor:
    return x.argmax(dim(axis), bool(keepdims))


@operator("TopK", (1,))
def top_k(x: Tensor, k: list[int], axis: int = -1, largest: int = 1, **unused: Any) -> list[Tensor]:
    ordered = torch.sort(x, dim=dim(axis), descending=bool(largest), stable=True)
    return [part.narrow(dim(axis), 0, k[0]) for part in ordered]


@operator("DFT", (1, 2), "wide", only(onesided=[0]))
def dft(x: Tensor, length: int | None = None, axis: int = -2, **settings: Any) -> Tensor:
    signal = x[..., 0] if x.shape[-1] == 1 else torch.view_as_complex(x.contiguous())
    transform = torch.fft.ifft if settings.get("inverse") else torch.fft.fft
    return torch.view_as_real(transform(signal, length, dim(axis) % x.ndim))
