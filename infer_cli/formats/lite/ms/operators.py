"""MindSpore Lite's operators. The slots of their options are those of its schema, ops.fbs."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from infer_cli.formats.lite.builder import Ints, LayerBuilder, Tensor
from infer_cli.formats.lite.convert import Dialect, Operator
from infer_cli.formats.lite.layers import arithmetic, shapes, spatial, weighted
from infer_cli.formats.lite.layers.arithmetic import binary, unary
from infer_cli.formats.lite.ms.reader import DTYPES
from infer_cli.formats.mindir.operators.windows import Sliding, onnx_pads
from infer_cli.formats.mindir.table import require, unsupported

_PAD_MODES = ("pad", "same", "valid")
_REDUCTIONS = ("ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceSum")
_LEAKY_RELU, _ELU, _HARD_TANH, _GELU = 5, 4, 16, 19


def _chosen(name: str, number: int, choices: tuple[str, ...]) -> str:
    require(name, number, *range(len(choices)))
    return choices[number]


def _pads(mode: int, amounts: Ints) -> Ints:
    return onnx_pads("pad", amounts or (0,), 2, _chosen("pad_mode", mode, _PAD_MODES))


def _conv(
    tape: LayerBuilder,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    *,
    stride: Ints,
    dilation: Ints,
    pad_mode: int,
    pads: Ints,
) -> Tensor:
    window = Sliding((), stride[-2:], _pads(pad_mode, pads), dilation[-2:] or (1, 1))
    return weighted.convolve(tape, x, kernel, bias, window)


def _pool(
    average: bool,
    tape: LayerBuilder,
    x: Tensor,
    *,
    kernel: Ints,
    strides: Ints,
    pads: Ints,
    pad_mode: int,
    ceil: bool,
    whole: bool,
) -> Tensor:
    window = Sliding(kernel[-2:], strides[-2:], _pads(pad_mode, pads), ceil=ceil)
    if whole:
        window = Sliding(x.shape[1:3], (1, 1), (0, 0, 0, 0))
    return spatial.pool(tape, x, window, average)


def _swish(tape: LayerBuilder, x: Tensor, slope: float = 1) -> Tensor:
    gate = unary("Sigmoid", tape, x if slope == 1 else unary("Mul", tape, x, slope))
    return binary("Mul", tape, x, gate)


_ACTIVATIONS: dict[int, arithmetic.Activation] = {
    **dict.fromkeys((0, 15), arithmetic.identity),
    1: arithmetic.RELU,
    2: partial(unary, "Sigmoid"),
    3: arithmetic.RELU6,
    6: partial(unary, "Abs"),
    8: partial(unary, "Softsign"),
    9: partial(unary, "Softplus"),
    10: partial(unary, "Tanh"),
    12: partial(unary, "HardSwish"),
    13: partial(unary, "HardSigmoid", alpha=1 / 6, beta=0.5),
    18: _swish,
    20: partial(_swish, slope=1.702),
}


def _activation(
    tape: LayerBuilder,
    x: Tensor,
    *,
    kind: int,
    alpha: float,
    low: float,
    high: float,
    approximate: bool,
) -> Tensor:
    if kind in (_LEAKY_RELU, _ELU):
        return unary("Elu" if kind == _ELU else "LeakyRelu", tape, x, alpha=float(alpha))
    if kind == _HARD_TANH:
        return arithmetic.clip(tape, x, low=low, high=high)
    if kind == _GELU:
        return arithmetic.gelu(tape, x, approximate=approximate)
    require("activation_type", kind, *_ACTIVATIONS)
    return _ACTIVATIONS[kind](tape, x)


def _clip(tape: LayerBuilder, x: Tensor, *bounds: Tensor, high: float, low: float) -> Tensor:
    low, high = [bound.array.item() for bound in bounds] or (low, high)
    return arithmetic.clip(tape, x, low=low, high=high)


def _eltwise(tape: LayerBuilder, a: Tensor, b: Tensor, *, mode: int) -> Tensor:
    return binary(_chosen("mode", mode, ("Mul", "Add", "Max")), tape, a, b)


def _power(tape: LayerBuilder, x: Tensor, power: Tensor, *, scale: float, shift: float) -> Tensor:
    if (scale, shift) != (1, 0):
        x = unary("Add", tape, unary("Mul", tape, x, scale), shift)
    return binary("Pow", tape, x, power)


def _exp(tape: LayerBuilder, x: Tensor, *, base: float, scale: float, shift: float) -> Tensor:
    require("base, scale and shift", (base, scale, shift), (-1, 1, 0))
    return unary("Exp", tape, x)


def _scale(
    tape: LayerBuilder, x: Tensor, scale: Tensor, shift: Tensor | None = None, *, axis: int
) -> Tensor:
    """Multiply and add. The operands' first axis lines up with `axis`."""

    def lined_up(operand: Tensor) -> Tensor:
        trailing = (1,) * (x.rank - x.axis(axis) - operand.rank)
        return shapes.reshape(tape, operand, operand.shape + trailing)

    return arithmetic.scale_and_shift(tape, x, lined_up(scale), shift and lined_up(shift))


def _prelu(tape: LayerBuilder, x: Tensor, slope: Tensor) -> Tensor:
    return binary("PRelu", tape, x, shapes.reshape(tape, slope, [-1]))


def _layer_norm(
    tape: LayerBuilder, x: Tensor, gamma: Tensor, beta: Tensor, *, axis: int, epsilon: float
) -> Tensor:
    axis, order = x.axis(axis), tuple(range(x.rank))
    x.working_axis(axis)
    weights = (np.broadcast_to(weight.array, x.shape[axis:]) for weight in (gamma, beta))
    source = tape.arranged(x, order)
    value = tape.op("LayerNormalization", source, *weights, axis=axis, epsilon=epsilon)
    return tape.result(value, order, x.batched)


def _l2_normalize(tape: LayerBuilder, x: Tensor, *, axes: Ints, epsilon: float) -> Tensor:
    return arithmetic.l2_normalize(tape, x, axes or range(x.rank), math.sqrt(epsilon))


def _full_connection(
    tape: LayerBuilder,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None = None,
    *,
    use_axis: bool,
    axis: int,
) -> Tensor:
    product = weighted.dense(tape, x, matrix, bias)
    return shapes.reshape(tape, product, (*x.shape[:axis], -1)) if use_axis else product


def _softmax(tape: LayerBuilder, x: Tensor, *, axes: Ints) -> Tensor:
    if len(axes) > 1:
        raise unsupported("axis", axes)
    return arithmetic.across("Softmax", tape, x, axis=axes[0] if axes else -1)


def _reduce(
    tape: LayerBuilder,
    x: Tensor,
    axes: Tensor | None = None,
    *,
    keep: bool,
    mode: int,
    to_end: bool,
    factor: float,
) -> Tensor:
    chosen = (axes.integers if axes else ()) or range(x.rank)
    chosen = range(x.axis(chosen[0]), x.rank) if to_end else chosen
    result = arithmetic.reduction(_chosen("mode", mode, _REDUCTIONS), tape, x, chosen, keep)
    return result if factor in (0, 1) else unary("Mul", tape, result, factor)


def _arg_max(
    tape: LayerBuilder, x: Tensor, *, axis: int, count: int, keep: bool, values: bool
) -> Tensor:
    require("top_k and out_max_value", (count, values), (1, False))
    return arithmetic.arg_max(tape, x, axis, keep)


def _cast(tape: LayerBuilder, x: Tensor, to: Tensor) -> Tensor:
    require("the type", to.integers[0], *DTYPES)
    return arithmetic.cast(tape, x, dtype=np.dtype(DTYPES[to.integers[0]]))


def _reshape(tape: LayerBuilder, x: Tensor, shape: Tensor) -> Tensor:
    """A size of 0 keeps the input's."""
    return shapes.reshape(tape, x, [size or x.shape[n] for n, size in enumerate(shape.integers)])


def _transpose(tape: LayerBuilder, x: Tensor, axes: Tensor) -> Tensor:
    """The converter also puts its changes of layout around tensors that are no images."""
    changes_layout = axes.integers in ((0, 2, 3, 1), (0, 3, 1, 2))
    return x if changes_layout and x.rank < 3 else shapes.transpose(tape, x, axes.integers)


def _with_axes(layer: Callable[[LayerBuilder, Tensor, Ints], Tensor]) -> Callable[..., Tensor]:
    """Return the form of a layer whose axes are an option, or in newer files a second input."""
    return lambda tape, x, given=None, *, axes: layer(tape, x, given.integers if given else axes)


def _flatten(tape: LayerBuilder, x: Tensor, *, axis: int) -> Tensor:
    return shapes.reshape(tape, x, (math.prod(x.shape[:axis]), -1))


def _broadcast(
    tape: LayerBuilder, x: Tensor, shape: Tensor | None = None, *, sizes: Ints
) -> Tensor:
    return shapes.broadcast(tape, x, [abs(size) for size in (shape.integers if shape else sizes)])


def _split(
    tape: LayerBuilder,
    x: Tensor,
    given: Tensor | None = None,
    *,
    count: int,
    sizes: Ints,
    axis: int,
) -> list[Tensor]:
    sizes = given.integers if given else sizes
    if any(sizes):
        return shapes.split(tape, x, axis, sizes)
    return shapes.split_evenly(tape, x, axis, count)


def _gather(tape: LayerBuilder, x: Tensor, indices: Tensor, axis: Tensor) -> Tensor:
    return shapes.gather(tape, x, indices, axis=axis.integers[0])


def _slice(tape: LayerBuilder, x: Tensor, begin: Tensor, size: Tensor, *, axes: Ints) -> Tensor:
    spans = zip(axes or range(x.rank), begin.integers, size.integers, strict=True)
    for axis, start, length in spans:
        part = slice(start, None if length < 0 else start + length)
        x = shapes.take(tape, x, shapes.along(x, axis, part))
    return x


def _strided_slice(
    tape: LayerBuilder, x: Tensor, begin: Tensor, end: Tensor, *more: Tensor, **masks: int
) -> Tensor:
    """Slice as TensorFlow does, given the strides, or as ONNX does, given the axes and steps."""
    if len(more) != 2:
        (strides,) = more
        return shapes.strided_slice(tape, x, begin, end, strides, **masks)
    for start, stop, axis, step in zip(*(t.integers for t in (begin, end, *more)), strict=True):
        x = shapes.take(tape, x, shapes.along(x, axis, slice(start, stop, step)))
    return x


def _pad(
    tape: LayerBuilder,
    x: Tensor,
    amounts: Tensor,
    fill: Tensor | None = None,
    *,
    mode: int,
    value: float,
) -> Tensor:
    kind = _chosen("padding_mode", mode, ("constant", "reflect", "symmetric"))
    return shapes.pad(tape, x, amounts.integers, kind, fill.array.item() if fill else value)


def _resize(
    tape: LayerBuilder,
    x: Tensor,
    target: Tensor | None = None,
    *,
    method: int,
    height: int,
    width: int,
    positions: int,
) -> Tensor:
    """`target` has sizes, or if it holds floats, factors: for the two sides, or for all axes."""
    size = [height, width]
    if target:
        given = target.array.ravel()[slice(1, 3) if target.array.size == 4 else slice(2)]
        size = (given * x.shape[1:3] if given.dtype.kind == "f" else given).astype(int).tolist()
    mode = _chosen("method", method, ("linear", "nearest"))
    transform = _chosen("coordinates", positions, ("asymmetric", "align_corners", "half_pixel"))
    return spatial.resize(tape, x, size, mode, transform)


_FUSED = "activation b"
_POOL = "kernel [q]", "strides [q]", "pads [q]", "pad_mode b", "ceil ?", "", "whole ?", _FUSED
_MASKS = [f"{name}_mask q" for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
_UNARY = ("Abs", "Erf", "Floor", "Log", "Neg", "Reciprocal", "Sqrt")
_BINARY = {"BiasAdd": "Add", "Maximum": "Max", "Minimum": "Min", "RealDiv": "Div"}

OPERATORS = {
    "Conv2DFusion": Operator(
        _conv, "", "", "stride [q]", "dilation [q]", "pad_mode b", "pads [q]", *[""] * 4, _FUSED
    ),
    "FullConnection": Operator(_full_connection, "", "use_axis ?", "axis q", _FUSED),
    "MatMulFusion": Operator(weighted.matmul, "transpose_a ?", "transpose_b ?", _FUSED),
    "AvgPoolFusion": Operator(partial(_pool, True), *_POOL),
    "MaxPoolFusion": Operator(partial(_pool, False), *_POOL),
    "Resize": Operator(_resize, "", "method b", "height q", "width q", "", "positions b"),
    "LRN": Operator(spatial.local_response_norm, "radius q", "bias f", "alpha f", "beta f"),
    "BatchNorm": Operator(arithmetic.batch_norm, "epsilon f"),
    "FusedBatchNorm": Operator(arithmetic.batch_norm, "epsilon f 1e-4"),
    "LayerNormFusion": Operator(_layer_norm, "axis q", "epsilon f 1e-5"),
    "L2NormalizeFusion": Operator(_l2_normalize, "axes [q]", "epsilon f", _FUSED),
    "ScaleFusion": Operator(_scale, "axis q", _FUSED),
    # Rounding to the output's grid, or leaving the input's, is done after every layer.
    "QuantDTypeCast": Operator(arithmetic.identity),
    "Dropout": Operator(arithmetic.identity),
    "Cast": Operator(_cast),
    **{name: Operator(arithmetic.elementwise(name)) for name in _UNARY},
    **{name: Operator(partial(binary, op)) for name, op in _BINARY.items()},
    **{f"{op}Fusion": Operator(partial(binary, op), _FUSED) for op in ("Add", "Sub", "Mul", "Div")},
    "AddN": Operator(arithmetic.add_all),
    "Eltwise": Operator(_eltwise, "mode b"),
    "PowFusion": Operator(_power, "scale f 1", "shift f"),
    "ExpFusion": Operator(_exp, "base f -1", "scale f 1", "shift f"),
    "Square": Operator(arithmetic.square),
    "SquaredDifference": Operator(arithmetic.squared_difference),
    "Rsqrt": Operator(arithmetic.rsqrt),
    "Activation": Operator(_activation, "kind b", "alpha f", "low f", "high f", "approximate ?"),
    "Clip": Operator(_clip, "high f", "low f"),
    "Elu": Operator(arithmetic.elementwise("Elu"), "alpha f"),
    "LeakyRelu": Operator(arithmetic.elementwise("LeakyRelu"), "alpha f"),
    "PReLUFusion": Operator(_prelu),
    "Softmax": Operator(_softmax, "axes [q]"),
    "LogSoftmax": Operator(partial(arithmetic.across, "LogSoftmax"), "axis q"),
    "ReduceFusion": Operator(_reduce, "keep ?", "mode b", "to_end ?", "factor f"),
    "ArgMaxFusion": Operator(_arg_max, "axis q", "count q 1", "keep ?", "values ?"),
    "Shape": Operator(shapes.shape_of),
    "Reshape": Operator(_reshape),
    "Flatten": Operator(_flatten, "axis q 1"),
    "Squeeze": Operator(_with_axes(shapes.squeeze), "axes [q]"),
    "Unsqueeze": Operator(_with_axes(shapes.unsqueeze), "axes [q]"),
    "ExpandDims": Operator(shapes.with_settings(shapes.unsqueeze)),
    "Transpose": Operator(_transpose),
    "TileFusion": Operator(shapes.with_settings(shapes.tile)),
    "BroadcastTo": Operator(_broadcast, "sizes [q]"),
    "Concat": Operator(shapes.concatenate, "axis q"),
    "Stack": Operator(shapes.stack, "axis q"),
    "Unstack": Operator(shapes.unstack, "axis q"),
    "Split": Operator(_split, "count q", "sizes [q]", "axis q"),
    "SliceFusion": Operator(_slice, "axes [q]"),
    "StridedSlice": Operator(_strided_slice, *_MASKS),
    "Gather": Operator(_gather),
    "PadFusion": Operator(_pad, "", "mode b", "value f"),
}
DIALECT = Dialect(OPERATORS, _ACTIVATIONS)
