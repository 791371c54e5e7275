"""Building ONNX nodes from kernels and views. Parameters mirror a node's inputs and attributes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from infer_cli.devices.lowering import reshaped, window
from infer_cli.devices.opencl import arithmetic, convolution, fft
from infer_cli.devices.opencl.arithmetic import Function
from infer_cli.devices.opencl.executors import require
from infer_cli.devices.opencl.planner import MemoryPlan, Operand
from infer_cli.devices.opencl.tensors import CHANNELS_LAST, Tensor
from infer_cli.support.arrays import Array


class NodeBuilder(NamedTuple):
    """Adds a node to a plan. The node's inputs from `constant_from` on have to be constants."""

    build: Callable[..., Tensor | list[Tensor]]
    constant_from: int


BUILDERS: dict[str, NodeBuilder] = {}
_NO_CONSTANTS = 1 << 30
_Build = TypeVar("_Build", bound=Callable[..., Any])


def builds(names: str, constant_from: int = 1) -> Callable[[_Build], _Build]:
    """Return a decorator that registers a function for these space-separated operators."""

    def register(build: _Build) -> _Build:
        BUILDERS.update(dict.fromkeys(names.split(), NodeBuilder(build, constant_from)))
        return build

    return register


def _clip(low: Array | None = None, high: Array | None = None) -> Function:
    least = -math.inf if low is None else low.item()
    return Function("CLIP", least, math.inf if high is None else high.item())


_PLAIN_ACTIVATIONS = "Sigmoid Tanh Erf Softplus Mish Exp Log Sqrt Abs Reciprocal".split()
ACTIVATIONS: dict[str, Callable[..., Function]] = {
    "Relu": lambda: Function("CLIP", 0, math.inf),
    "Clip": _clip,
    "LeakyRelu": lambda alpha=0.01: Function("LEAKY_RELU", alpha),
    "Elu": lambda alpha=1.0: Function("ELU", alpha),
    "HardSigmoid": lambda alpha=0.2, beta=0.5: Function("HARD_SIGMOID", alpha, beta),
    "HardSwish": lambda: Function("HARD_SWISH"),
    "Gelu": lambda approximate="none": Function("GELU_TANH" if approximate == "tanh" else "GELU"),
    "Neg": lambda: Function("AFFINE", -1),
    **{name: partial(Function, name.upper()) for name in _PLAIN_ACTIVATIONS},
}


def _activation(name: str, plan: MemoryPlan, x: Tensor, *bounds: Array, **settings: Any) -> Tensor:
    return plan.apply(ACTIVATIONS[name](*bounds, **settings), x)


def _arithmetic(name: str, plan: MemoryPlan, first: Operand, *others: Operand) -> Tensor:
    return functools.reduce(partial(plan.apply, Function(name)), others, plan.tensor(first))


for _name in ACTIVATIONS:
    builds(_name)(partial(_activation, _name))
for _name in ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "PRelu"):
    builds(_name, _NO_CONSTANTS)(partial(_arithmetic, _name.upper()))
builds("Sum", _NO_CONSTANTS)(partial(_arithmetic, "ADD"))
builds("Identity Dropout Cast")(lambda plan, x, *unused, **settings: x)  # Every float is float32.


@builds("Conv")
def conv(
    plan: MemoryPlan,
    x: Tensor,
    weights: Array,
    bias: Array | None = None,
    residual: Tensor | None = None,
    *bounds: Array,
    activation: str = "",
    **settings: Any,
) -> Tensor:
    """Build a Conv, with any residual and activation that `fuse_convolutions` has merged in."""
    prefix = "activation_"
    parameters = {k.removeprefix(prefix): v for k, v in settings.items() if k.startswith(prefix)}
    function = ACTIVATIONS[activation](*bounds, **parameters) if activation else Function()
    geometry = window(settings, x.shape[2:], weights.shape[2:])
    out = plan.empty((x.shape[0], len(weights), *geometry.outputs), CHANNELS_LAST)
    if residual and np.broadcast_shapes(residual.shape, out.shape) != out.shape:
        plain = conv(plan, x, weights, bias, **settings)
        return plan.apply(function, plan.apply(Function("ADD"), plain, residual))
    residual = residual and plan.dense(residual.broadcast(out.shape), CHANNELS_LAST)
    bias = np.zeros(len(weights), np.float32) if bias is None else bias
    x = plan.dense(x, CHANNELS_LAST)
    executor = convolution.convolution(x, weights, bias, out, geometry, residual, function)
    return plan.add(executor, out)


def _linear(plan: MemoryPlan, x: Tensor, matrix: Array, bias: Array | None = None) -> Tensor:
    """Multiply by constant weights, as a 1x1 convolution of one-pixel images."""
    require(x.shape[-1] == len(matrix), f"cannot multiply {list(x.shape)} by {list(matrix.shape)}")
    pixels = plan.reshape(x, (x.size // len(matrix), len(matrix), 1, 1))
    y = conv(plan, pixels, matrix.T[:, :, None, None], bias)
    return plan.reshape(y, (*x.shape[:-1], matrix.shape[1]))


@builds("MatMul", _NO_CONSTANTS)
def matmul(plan: MemoryPlan, first: Operand, second: Operand) -> Tensor:
    if isinstance(first, Tensor) and isinstance(second, np.ndarray) and second.ndim == 2:
        return _linear(plan, first, second)
    a, b = plan.tensor(first), plan.tensor(second)
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
    a = plan.reshape(a, (1, *a.shape)) if len(a.shape) == 1 else a
    b = plan.reshape(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    out = plan.empty((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
    return plan.reshape(plan.add(arithmetic.matmul(a, b, out), out), shape)


@builds("Gemm", _NO_CONSTANTS)
def gemm(
    plan: MemoryPlan, a: Operand, b: Operand, c: Operand | None = None, **settings: Any
) -> Tensor:
    if settings.get("transA") and (rank := len(a.shape)) > 1:
        order = (*range(rank - 2), rank - 1, rank - 2)
        a = a.transposed(order) if isinstance(a, Tensor) else a.transpose(order)
    if settings.get("transB"):
        b = b.transposed((1, 0)) if isinstance(b, Tensor) else b.T
    alpha, beta = settings.get("alpha", 1.0), settings.get("beta", 1.0)
    c = c if beta else None  # Even its NaNs do not count.
    has_bias = isinstance(c, np.ndarray) and c.shape == b.shape[1:]
    if isinstance(a, Tensor) and isinstance(b, np.ndarray) and has_bias:
        return _linear(plan, a, b * alpha, np.asarray(c) * beta)
    y = matmul(plan, a, b)
    y = y if alpha == 1 else plan.apply(Function("AFFINE", alpha), y)
    return y if c is None else plan.apply(Function("MULTIPLY_ADD"), c, beta, y)


@builds("BatchNormalization")
def batch_norm(
    plan: MemoryPlan, x: Tensor, *weights: Array, epsilon: float = 1e-5, **unused: Any
) -> Tensor:
    per_channel = (-1, *[1] * len(x.shape[2:]))
    gamma, beta, mean, variance = (w.astype(float).reshape(per_channel) for w in weights)
    scale = gamma / np.sqrt(variance + epsilon)
    return plan.apply(Function("MULTIPLY_ADD"), x, scale, beta - mean * scale)


def _pool(how: str, plan: MemoryPlan, x: Tensor, **settings: Any) -> Tensor:
    geometry = window(settings, x.shape[2:], settings["kernel_shape"])
    out = plan.empty((*x.shape[:2], *geometry.outputs), CHANNELS_LAST)
    x, counts_padding = plan.dense(x, CHANNELS_LAST), bool(settings.get("count_include_pad"))
    return plan.add(convolution.pool(how, x, out, geometry, counts_padding), out)


builds("MaxPool")(partial(_pool, "MAX"))
builds("AveragePool")(partial(_pool, "ADD"))


def _reduce(how: str, plan: MemoryPlan, x: Tensor, axes: Any = None, **settings: int) -> Tensor:
    keepdims = settings.get("keepdims", 1)
    rank, listed = len(x.shape), [] if axes is None else [int(axis) for axis in axes]
    if not listed and settings.get("noop_with_empty_axes"):
        return plan.apply(Function("ABS"), x) if how == "L2" else x  # Each value stands alone.
    over = {axis % rank for axis in listed or range(rank)}
    shape = [1 if n in over else x.shape[n] for n in range(rank) if keepdims or n not in over]
    if how == "L2":
        squares = plan.apply(Function("MUL"), x, x)
        return plan.apply(Function("SQRT"), _reduce("ADD", plan, squares, over, keepdims=keepdims))
    if how == "MIN" and len(over) == rank:
        out = Tensor.empty(plan.hardware, (), x.dtype)
        return plan.reshape(plan.add(arithmetic.reduce_min(x, out), out), shape)
    out = plan.empty(shape)
    how, scale = ("ADD", out.size / x.size) if how == "MEAN" else (how, 1.0)
    return plan.add(arithmetic.reduce(how, x, sorted(over), out, scale), out)


for _name, _how in (("Mean", "MEAN"), ("Sum", "ADD"), ("Max", "MAX"), ("Min", "MIN"), ("L2", "L2")):
    builds(f"Reduce{_name}")(partial(_reduce, _how))
builds("GlobalAveragePool")(lambda plan, x: _reduce("MEAN", plan, x, range(2, len(x.shape))))
builds("GlobalMaxPool")(lambda plan, x: _reduce("MAX", plan, x, range(2, len(x.shape))))


def _softmax(logarithm: bool, plan: MemoryPlan, x: Tensor, axis: int = -1) -> Tensor:
    shifted = plan.apply(Function("SUB"), x, _reduce("MAX", plan, x, [axis]))
    total = _reduce("ADD", plan, powers := plan.apply(Function("EXP"), shifted), [axis])
    if logarithm:
        return plan.apply(Function("SUB"), shifted, plan.apply(Function("LOG"), total))
    return plan.apply(Function("DIV"), powers, total)


builds("Softmax")(partial(_softmax, False))
builds("LogSoftmax")(partial(_softmax, True))


def _as_complex(pairs: Tensor) -> Tensor:
    strides = tuple(stride // 2 for stride in pairs.strides[:-1])
    return replace(pairs, dtype=np.dtype(np.complex64), shape=pairs.shape[:-1], strides=strides)


@builds("DFT")
def dft(
    plan: MemoryPlan, x: Tensor, length: Array | None = None, axis: Any = -2, **settings: Any
) -> Tensor:
    rank = len(x.shape)
    order = [*(n for n in range(rank - 1) if n != int(axis) % rank), int(axis) % rank, rank - 1]
    x = x.transposed(order)
    count = x.shape[-2] if length is None else int(length)
    x = x.sliced(-2, slice(count))
    padding = [0] * (2 * rank - 2) + [count - x.shape[-2], 2 - x.shape[-1]]
    pairs = plan.dense(pad(plan, x, np.array(padding)) if any(padding) else x)
    out = plan.empty(pairs.shape)
    inverse = bool(settings.get("inverse"))
    plan.add(fft.fft(_as_complex(pairs), _as_complex(out), inverse=inverse), out)
    out = out.sliced(-2, slice(count // 2 + 1)) if settings.get("onesided") else out
    return out.transposed(np.argsort(order).tolist())


@builds("Reshape")
def reshape(plan: MemoryPlan, x: Tensor, shape: Array, allowzero: int = 0) -> Tensor:
    return plan.reshape(x, reshaped(x.shape, shape.tolist(), allowzero))


@builds("Flatten")
def flatten(plan: MemoryPlan, x: Tensor, axis: int = 1) -> Tensor:
    return plan.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@builds("Squeeze")
def squeeze(plan: MemoryPlan, x: Tensor, axes: Array | None = None) -> Tensor:
    stand_in = np.broadcast_to(0, x.shape)  # It takes no memory, and NumPy works out the shape.
    return plan.reshape(x, stand_in.squeeze(None if axes is None else tuple(axes)).shape)


@builds("Unsqueeze")
def unsqueeze(plan: MemoryPlan, x: Tensor, axes: Array) -> Tensor:
    return plan.reshape(x, np.expand_dims(np.broadcast_to(0, x.shape), tuple(axes.ravel())).shape)


@builds("Transpose")
def transpose(plan: MemoryPlan, x: Tensor, perm: Sequence[int] | None = None) -> Tensor:
    return x.transposed(perm or range(len(x.shape))[::-1])


@builds("Expand")
def expand(plan: MemoryPlan, x: Tensor, shape: Array) -> Tensor:
    return x.broadcast(np.broadcast_shapes(x.shape, tuple(shape.tolist())))


@builds("Slice")
def slice_(
    plan: MemoryPlan, x: Tensor, starts: Array, ends: Array, axes: Any = None, steps: Any = None
) -> Tensor:
    for n, (start, end) in enumerate(zip(starts.tolist(), ends.tolist())):
        step = 1 if steps is None else int(steps[n])
        x = x.sliced(n if axes is None else int(axes[n]), slice(start, end, step))
    return x


@builds("Split")
def split(
    plan: MemoryPlan, x: Tensor, sizes: Any = None, axis: int = 0, num_outputs: int = 1
) -> list[Tensor]:
    lengths = [-(-x.shape[axis] // num_outputs)] * num_outputs if sizes is None else sizes.tolist()
    ends = np.cumsum(lengths).tolist()
    return [x.sliced(axis, slice(end - length, end)) for end, length in zip(ends, lengths)]


@builds("Concat", _NO_CONSTANTS)
def concat(plan: MemoryPlan, *values: Operand, axis: int) -> Tensor:
    parts = [plan.tensor(value) for value in values]
    shape = [*parts[0].shape]
    shape[axis] = sum(part.shape[axis] for part in parts)
    out, start = plan.empty(shape, parts[0].order), 0
    for part in (part for part in parts if part.size):
        place = out.sliced(axis, slice(start, start + part.shape[axis]))
        start += part.shape[axis]
        problem = f"cannot join {list(part.shape)} to {list(parts[0].shape)}"
        require(place.shape == part.shape, problem)
        plan.apply(Function(), part, out=place)
    return out


@builds("Gather")
def gather(plan: MemoryPlan, x: Tensor, indices: Array, axis: int = 0) -> Tensor:
    axis, places = axis % len(x.shape), [range(x.shape[axis])[n] for n in indices.ravel()]
    parts = [x.sliced(axis, slice(place, place + 1)) for place in places]
    joined = concat(plan, *parts, axis=axis) if len(parts) > 1 else parts[0]
    return plan.reshape(joined, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@builds("Pad")
def pad(
    plan: MemoryPlan, x: Tensor, pads: Array, value: Any = None, axes: Any = None, **unused: Any
) -> Tensor:
    amounts = np.zeros((2, len(x.shape)), int)
    amounts[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    out = inner = plan.empty((amounts.sum(0) + x.shape).tolist(), x.order)
    plan.apply(Function(), 0.0 if value is None else value.item(), out=out)
    for axis, (before, after) in enumerate(amounts.T.tolist()):
        x = x.sliced(axis, slice(max(0, -before), x.shape[axis] + min(0, after)))
        inner = inner.sliced(axis, slice(max(0, before), max(0, before) + x.shape[axis]))
    plan.apply(Function(), x, out=inner)
    return out
