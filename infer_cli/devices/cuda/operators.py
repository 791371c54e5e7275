"""ONNX's operators in PyTorch, on stacks.

A stack is a tensor with one more axis in front than the graph knows of: it runs the graph on many
inputs at once, each as if alone. So an export with a batch of 1 in its Reshapes, or a mean over
its whole batch, gets large batches and keeps its meaning. A constant's first axis has length 1.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from infer_cli.devices.lowering import Node, Window, reshaped, window

Ints = Sequence[int] | None


class Operator(NamedTuple):
    function: Callable[..., Any]
    on_host: tuple[int, ...]
    """The inputs that it takes as Python numbers, which cannot depend on the data."""
    kind: str
    """`weighs` runs in the narrow type, and `wide` in float32, where float16 would overflow."""
    objection: Callable[[Node], str | None] | None


OPERATORS: dict[str, Operator] = {}


def operator(
    names: str,
    on_host: tuple[int, ...] = (),
    kind: str = "",
    objection: Callable[[Node], str | None] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATORS.update(dict.fromkeys(names.split(), Operator(function, on_host, kind, objection)))
        return function

    return register


def only(**allowed: Sequence[object]) -> Callable[[Node], str | None]:
    """Objects to any other value of these attributes, and to a second result."""

    def objection(node: Node) -> str | None:
        given = ((name, node.settings[name]) for name in allowed if name in node.settings)
        wrong = [f"{name} is {value}" for name, value in given if value not in allowed[name]]
        return ", ".join(wrong + ["it has several results"] * (len(node.outputs) > 1)) or None

    return objection


def dim(axis: int) -> int:
    return axis + 1 if axis >= 0 else axis


def aligned(*stacks: Tensor) -> list[Tensor]:
    """Of one rank, so that they broadcast as the graph means them to."""
    rank = max(x.ndim for x in stacks)
    return [x[(slice(None), *[None] * (rank - x.ndim))] for x in stacks]


def full(x: Tensor, count: int) -> Tensor:
    return x.expand(count, *x.shape[1:])


# Element by element.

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


def _joining(function: Callable[[Tensor, Tensor], Tensor], *stacks: Tensor) -> Tensor:
    return functools.reduce(function, aligned(*stacks))


for _name, _unary in _UNARY.items():
    operator(_name)(_unary)
for _name, _binary in _BINARY.items():
    operator(_name)(functools.partial(_joining, _binary))
operator("Exp", kind="wide")(torch.exp)
operator("Reciprocal", kind="wide")(torch.reciprocal)
operator("Pow", kind="wide")(lambda x, y: torch.pow(*aligned(x, y)).to(x.dtype))
operator("Where")(lambda *stacks: torch.where(*aligned(*stacks)))
operator("Gelu")(F.gelu)
operator("LeakyRelu")(lambda x, alpha=0.01: F.leaky_relu(x, alpha))
operator("Elu")(F.elu)
operator("Selu")(lambda x, alpha=1.67326319, gamma=1.05070102: gamma * F.elu(x, alpha))
operator("HardSigmoid")(lambda x, alpha=0.2, beta=0.5: (x * alpha + beta).clamp_(0, 1))
operator("Dropout", (1, 2), objection=only())(lambda x, *unused, seed=0: x)
operator("Softmax")(lambda x, axis=-1: torch.softmax(x, dim(axis)))
operator("LogSoftmax")(lambda x, axis=-1: torch.log_softmax(x, dim(axis)))

TYPES = {
    1: torch.float32, 2: torch.uint8, 3: torch.int8, 5: torch.int16, 6: torch.int32, 7: torch.int64,
    9: torch.bool, 10: torch.float16, 11: torch.float64,
}  # fmt: skip


@operator("Cast", objection=only(to=list(TYPES)))
def cast(x: Tensor, to: int, narrow: torch.dtype, **unused: Any) -> Tensor:
    widens = to == 1 and x.dtype == narrow
    return x if widens else x.to(TYPES[to])


@operator("Clip", (1, 2))
def clip(x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    low, high = (end[0] if isinstance(end, list) else end for end in (low, high))
    if x.dtype == torch.float16 and any(end and abs(end) < 1e-4 for end in (low, high)):
        x = x.float()  # Such a bound is there to keep a zero away.
    most = torch.finfo(x.dtype).max if x.is_floating_point() else math.inf
    low, high = (None if end is None or abs(end) > most else end for end in (low, high))
    return x if low is None and high is None else x.clamp(low, high)


# Layers with weights.


def _constant(*places: int) -> Callable[[Node], str | None]:
    return lambda node: (
        "its weights are computed" if set(places) & node.settings["varying"] else None
    )


def _images(x: Tensor) -> Tensor:
    """The stack and the graph's own batch as one axis, in the layout of the tensor cores."""
    merged = x.flatten(0, 1)
    return merged.contiguous(memory_format=torch.channels_last) if merged.ndim == 4 else merged


def _padded(x: Tensor, before: Sequence[int], after: Sequence[int], **how: Any) -> Tensor:
    amounts = [amount for pair in zip(before[::-1], after[::-1]) for amount in pair]
    return F.pad(x, amounts, **how) if any(amounts) else x


@operator("Conv", kind="weighs", objection=_constant(1, 2))
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    group: int = 1,
    activation: Node | None = None,
    **settings: Any,
) -> Tensor:
    images, kernel, shift = _images(x), w[0], None if bias is None else bias[0]
    moves = window(settings, images.shape[2:], kernel.shape[2:])
    pads = moves.before
    if moves.before != moves.after:
        images, pads = _padded(images, moves.before, moves.after), [0] * len(pads)
    how: Any = moves.strides, pads, moves.dilations, group
    shape = (*x.shape[:2], len(kernel), *moves.outputs)
    if activation and x.is_cuda and kernel.ndim == 4 and group == 1 and shift is not None:
        if residual is None:
            return torch.cudnn_convolution_relu(images, kernel, shift, *how).view(shape)
        if residual.shape == shape:
            more: Any = _images(residual), 1.0, shift
            return torch.cudnn_convolution_add_relu(images, kernel, *more, *how).view(shape)
    y: Tensor = getattr(F, f"conv{kernel.ndim - 2}d")(images, kernel, shift, *how).view(shape)
    y = y if residual is None else torch.add(*aligned(y, residual))
    return y.relu_() if activation else y


def _transposed_objection(node: Node) -> str | None:
    return _constant(1, 2)(node) or only(auto_pad=["NOTSET"], output_shape=[])(node)


@operator("ConvTranspose", kind="weighs", objection=_transposed_objection)
def conv_transpose(x: Tensor, w: Tensor, bias: Tensor | None = None, **settings: Any) -> Tensor:
    rank = w.ndim - 3
    how = {"stride": settings.get("strides", 1), "dilation": settings.get("dilations", 1)}
    y = getattr(F, f"conv_transpose{rank}d")(
        _images(x), w[0], groups=settings.get("group", 1), **how
    )
    pads, more = settings.get("pads", [0] * 2 * rank), settings.get("output_padding", [0] * rank)
    y = _padded(y, [-pad for pad in pads[:rank]], [n - pad for n, pad in zip(more, pads[rank:])])
    result: Tensor = y if bias is None else y + bias.view(1, -1, *[1] * rank)
    return result.reshape(*x.shape[:2], *result.shape[1:])


@operator("MatMul", kind="weighs")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if len(b) == 1 and b.ndim <= 3:
        return a @ b[0]
    y = torch.matmul(*aligned(a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b))
    y = y.squeeze(-2) if a.ndim == 2 else y
    return y.squeeze(-1) if b.ndim == 2 else y


@operator("Gemm", kind="weighs")
def gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **settings: Any) -> Tensor:
    a, b = (x.mT if settings.get(name) else x for x, name in ((a, "transA"), (b, "transB")))
    alpha, beta = settings.get("alpha", 1), settings.get("beta", 1)
    if alpha == beta == len(b) == 1 and c is not None and c.shape == (1, b.shape[2]):
        return F.linear(a, b[0].T, c[0])
    y = matmul(a, b) if alpha == 1 else alpha * matmul(a, b)
    return y if c is None else torch.add(*aligned(y, c), alpha=beta)


@operator("Einsum", kind="weighs")
def einsum(*stacks: Tensor, equation: str) -> Tensor:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        once = sorted(letter for letter in terms if letter.isalpha() and terms.count(letter) == 1)
        result = "..." * ("..." in terms) + "".join(once)
    spare = next(letter for letter in "ZYXWVUTSRQzyxwvutsrq" if letter not in equation)
    return torch.einsum(f"{spare}{terms.replace(',', ',' + spare)}->{spare}{result}", *stacks)


def _per_channel(x: Tensor, values: Tensor) -> Tensor:
    return values.view(len(values), 1, -1, *[1] * (x.ndim - 3))


@operator("BatchNormalization", objection=only(training_mode=[0]))
def batch_norm(x: Tensor, *weights: Tensor, epsilon: float = 1e-5, **unused: Any) -> Tensor:
    gamma, beta, mean, variance = (_per_channel(x, weight.float()) for weight in weights)
    scale = gamma * torch.rsqrt(variance + epsilon)
    return torch.addcmul((beta - mean * scale).to(x.dtype), x, scale.to(x.dtype))


@operator("InstanceNormalization")
def instance_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float = 1e-5) -> Tensor:
    y = F.layer_norm(x, x.shape[3:], eps=epsilon)
    return y * _per_channel(x, gamma) + _per_channel(x, beta)


@operator("LayerNormalization", objection=only())
def layer_norm(
    x: Tensor, gamma: Tensor, beta: Tensor | None = None, axis: int = -1, **settings: Any
) -> Tensor:
    shape, epsilon = x.shape[dim(axis) :], settings.get("epsilon", 1e-5)
    if beta is not None and all(
        w.shape == (1, *shape) and w.dtype == x.dtype for w in (gamma, beta)
    ):
        return F.layer_norm(x, shape, gamma[0], beta[0], epsilon)
    y = torch.mul(*aligned(F.layer_norm(x, shape, eps=epsilon), gamma))
    return y if beta is None else torch.add(*aligned(y, beta))


@operator("LRN", kind="wide")
def lrn(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1) -> Tensor:
    squares = F.pad(x.square().movedim(2, -1), [(size - 1) // 2, size // 2])
    return x * (bias + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 2)).pow(-beta)


# Pooling and reducing.


def _pooled(name: str, images: Tensor, moves: Window, **more: Any) -> Tensor:
    y: Tensor = getattr(F, f"{name}_pool{images.ndim - 2}d")(
        images, moves.kernel, moves.strides, **more
    )
    return y[(slice(None), slice(None), *(slice(size) for size in moves.outputs))]


@operator("MaxPool", objection=only())
def max_pool(x: Tensor, kernel_shape: list[int], **settings: Any) -> Tensor:
    images, moves = _images(x), window(settings, x.shape[3:], kernel_shape)
    pads, after = moves.before, [a + b for a, b in zip(moves.after, moves.overhang)]
    if pads != after or any(2 * pad > side for pad, side in zip(pads, kernel_shape)):
        images, pads = _padded(images, pads, after, value=-math.inf), [0] * len(pads)
    y = _pooled("max", images, moves, padding=pads, dilation=moves.dilations)
    return y.reshape(*x.shape[:2], *y.shape[1:])


@operator("AveragePool", objection=only(dilations=[[1], [1, 1], [1, 1, 1]]))
def average_pool(x: Tensor, kernel_shape: list[int], **settings: Any) -> Tensor:
    moves = window(settings, x.shape[3:], kernel_shape)
    after, none = [a + b for a, b in zip(moves.after, moves.overhang)], [0] * len(kernel_shape)
    y = _pooled("avg", _padded(_images(x), moves.before, after), moves)
    if any(moves.before + after):  # Divide by the share of each window that counts.
        counted = float(settings.get("count_include_pad", 0))
        mask = _padded(x.new_ones(1, 1, *x.shape[3:]), moves.before, moves.after, value=counted)
        y = y / _pooled("avg", _padded(mask, none, moves.overhang), moves)
    return y.reshape(*x.shape[:2], *y.shape[1:])


operator("GlobalAveragePool")(lambda x: x.mean(tuple(range(3, x.ndim)), True))
operator("GlobalMaxPool")(lambda x: x.amax(tuple(range(3, x.ndim)), True))


def _reducing(
    function: Callable[..., Tensor],
    x: Tensor,
    axes: Ints = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if not axes and (noop_with_empty_axes or x.ndim == 1):
        return x
    dims = [dim(axis) for axis in axes or range(x.ndim - 1)]
    return function(x, dim=dims, keepdim=bool(keepdims)).to(x.dtype)


for _name, _reduce, _kind in (
    ("Mean", torch.mean, ""),
    ("Max", torch.amax, ""),
    ("Min", torch.amin, ""),
    ("Sum", torch.sum, "wide"),
    ("L2", torch.linalg.vector_norm, "wide"),
    ("LogSumExp", torch.logsumexp, "wide"),
):
    operator(f"Reduce{_name}", (1,), _kind)(functools.partial(_reducing, _reduce))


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


# Moving values about.


@operator("Reshape", (1,))
def reshape(x: Tensor, shape: list[int], allowzero: int = 0) -> Tensor:
    return x.reshape(len(x), *reshaped(x.shape[1:], shape, allowzero))


@operator("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    return x.reshape(len(x), math.prod(x.shape[1:][:axis]), math.prod(x.shape[1:][axis:]))


@operator("Squeeze", (1,))
def squeeze(x: Tensor, axes: Ints = None) -> Tensor:
    dims = [dim(axis) for axis in (range(x.ndim - 1) if axes is None else axes)]
    return x.squeeze(dims) if dims else x


@operator("Unsqueeze", (1,))
def unsqueeze(x: Tensor, axes: list[int] | int) -> Tensor:
    listed = [axes] if isinstance(axes, int) else axes
    for place in sorted(dim(axis) % (x.ndim + len(listed)) for axis in listed):
        x = x.unsqueeze(place)
    return x


@operator("Transpose")
def transpose(x: Tensor, perm: Ints = None) -> Tensor:
    return x.permute(0, *map(dim, perm or range(x.ndim - 1)[::-1]))


@operator("Concat")
def concat(*stacks: Tensor, axis: int) -> Tensor:
    count = max(map(len, stacks))
    if stacks[0].ndim == 5 and axis in (1, -3):  # This way, feature maps keep their layout.
        joined = torch.cat([full(x, count).flatten(0, 1) for x in stacks], 1)
        return joined.view(count, -1, *joined.shape[1:])
    return torch.cat([full(x, count) for x in stacks], dim(axis))


@operator("Split", (1,))
def split(x: Tensor, sizes: Ints = None, axis: int = 0, num_outputs: int = 1) -> list[Tensor]:
    even = -(-x.shape[dim(axis)] // num_outputs)
    return list(torch.split(x, list(sizes) if sizes else even, dim(axis)))


@operator("Slice", (1, 2, 3, 4))
def slice_(
    x: Tensor, starts: list[int], ends: list[int], axes: Ints = None, steps: Ints = None
) -> Tensor:
    for start, end, axis, step in zip(starts, ends, axes or range(len(starts)), steps or [1] * 99):
        place = dim(axis) % x.ndim
        first, stop, _ = slice(start, end, step).indices(size := x.shape[place])
        if step < 0:
            x, first, stop = x.flip(place), size - 1 - first, size - 1 - stop
        x = x[(*[slice(None)] * place, slice(first, stop, abs(step)))]
    return x


@operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    place = dim(axis) % x.ndim
    # An index out of range would trip an assertion that takes the whole CUDA context with it.
    indices = indices.remainder(x.shape[place])
    shape = (*x.shape[1:place], *indices.shape[1:], *x.shape[place + 1 :])
    if len(indices) == 1:
        return x.index_select(place, indices.flatten()).reshape(len(x), *shape)
    spread = indices.reshape(len(indices), *[1] * (place - 1), -1, *[1] * (x.ndim - place - 1))
    picked = torch.take_along_dim(full(x, len(indices)), spread.long(), place)
    return picked.reshape(len(indices), *shape)


@operator("Pad", (1, 2, 3))
def pad(
    x: Tensor, pads: list[int], value: Any = None, axes: Ints = None, mode: str = "constant"
) -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    for number, axis in enumerate(axes or range(x.ndim - 1)):
        before[dim(axis)], after[dim(axis)] = pads[number], pads[number + len(pads) // 2]
    if mode == "constant":
        return _padded(
            x, before, after, value=(value[0] if isinstance(value, list) else value) or 0
        )
    for place, size in enumerate(x.shape):
        if before[place] or after[place]:
            at = torch.arange(-before[place], size + after[place], device=x.device)
            mirrored = size - 1 - (at.remainder(max(1, 2 * size - 2)) - size + 1).abs()
            choices = {"reflect": mirrored, "edge": at.clamp(0, size - 1), "wrap": at % size}
            x = x.index_select(place, choices[mode])
    return x


@operator("Expand", (1,))
def expand(x: Tensor, shape: list[int]) -> Tensor:
    x = x[(slice(None), *[None] * (len(shape) + 1 - x.ndim))]
    wanted = [1] * (x.ndim - len(shape)) + shape
    return x.expand([own if size == 1 else size for own, size in zip(x.shape, wanted)])


operator("Tile", (1,))(lambda x, repeats: x.repeat(1, *repeats))
