"""TFLite's operators. The slots of their options are those of LiteRT's schema.fbs."""

from functools import partial

from infer_cli.formats.lite.builder import Ints, LayerBuilder, Tensor
from infer_cli.formats.lite.convert import Dialect, Operator
from infer_cli.formats.lite.layers import arithmetic, shapes, spatial, weighted
from infer_cli.formats.lite.layers.arithmetic import binary, unary
from infer_cli.formats.lite.tflite.hard_swish import hard_swish
from infer_cli.formats.mindir.operators.windows import SAME, Sliding
from infer_cli.formats.mindir.table import require


def _window(
    padding: int,
    stride_h: int,
    stride_w: int,
    dilation_h: int = 1,
    dilation_w: int = 1,
    height: int = 1,
    width: int = 1,
) -> Sliding:
    require("padding", padding, 0, 1)
    pads = (0, 0, 0, 0) if padding else SAME
    return Sliding((height, width), (stride_h, stride_w), pads, (dilation_h, dilation_w))


def _conv(
    order: Ints,
    tape: LayerBuilder,
    x: Tensor,
    kernel: Tensor,
    bias: Tensor | None = None,
    **window: int,
) -> Tensor:
    return weighted.convolve(tape, x, kernel, bias, _window(**window), order)


def _pool(average: bool, tape: LayerBuilder, x: Tensor, **window: int) -> Tensor:
    return spatial.pool(tape, x, _window(**window), average)


def _fully_connected(
    tape: LayerBuilder,
    x: Tensor,
    matrix: Tensor,
    bias: Tensor | None = None,
    *,
    weights_format: int,
    keep_dims: bool,
) -> Tensor:
    require("weights_format", weights_format, 0)
    if not keep_dims:
        x = shapes.reshape(tape, x, (-1, matrix.shape[-1]))
    return weighted.matmul(tape, x, matrix, bias, transpose_a=False, transpose_b=True)


def _softmax(tape: LayerBuilder, x: Tensor, *, beta: float) -> Tensor:
    return arithmetic.across("Softmax", tape, x if beta == 1 else unary("Mul", tape, x, beta))


def _reduce(operator: str, tape: LayerBuilder, x: Tensor, axes: Tensor, *, keep: bool) -> Tensor:
    return arithmetic.reduction(operator, tape, x, axes.integers, keep)


def _arg_max(tape: LayerBuilder, x: Tensor, axis: Tensor) -> Tensor:
    return arithmetic.arg_max(tape, x, axis.integers[0], keep_dims=False)


def _reshape(tape: LayerBuilder, x: Tensor, shape: Tensor | None = None, *, sizes: Ints) -> Tensor:
    return shapes.reshape(tape, x, shape.integers if shape and shape.rank == 1 else sizes)


def _strided_slice(
    tape: LayerBuilder, x: Tensor, begin: Tensor, end: Tensor, strides: Tensor, **masks: int
) -> Tensor:
    require("offset", masks.pop("offset"), False)
    return shapes.strided_slice(tape, x, begin, end, strides, **masks)


def _split(tape: LayerBuilder, axis: Tensor, x: Tensor, *, count: int) -> list[Tensor]:
    return shapes.split_evenly(tape, x, axis.integers[0], count)


def _split_v(tape: LayerBuilder, x: Tensor, sizes: Tensor, axis: Tensor) -> list[Tensor]:
    return shapes.split(tape, x, axis.integers[0], sizes.integers)


def _gather(
    tape: LayerBuilder, x: Tensor, indices: Tensor, *, axis: int, batch_dims: int
) -> Tensor:
    require("batch_dims", batch_dims, 0)
    return shapes.gather(tape, x, indices, axis=axis)


def _pad(tape: LayerBuilder, x: Tensor, amounts: Tensor, value: Tensor | None = None) -> Tensor:
    return shapes.pad(tape, x, amounts.integers, "constant", value.array.item() if value else 0)


def _mirror_pad(tape: LayerBuilder, x: Tensor, amounts: Tensor, *, symmetric: bool) -> Tensor:
    return shapes.pad(tape, x, amounts.integers, "symmetric" if symmetric else "reflect")


def _resize(
    mode: str, tape: LayerBuilder, x: Tensor, size: Tensor, *, corners: bool, half_pixel: bool
) -> Tensor:
    positions = "align_corners" if corners else "half_pixel" if half_pixel else "asymmetric"
    return spatial.resize(tape, x, size.integers, mode, positions)


_FUSED = "activation b"
_STRIDES = "padding b", "stride_w i", "stride_h i"
_DILATION = "dilation_w i 1", "dilation_h i 1"
_POOL = *_STRIDES, "width i", "height i", _FUSED
_MASKS = [f"{name}_mask i" for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")]
_UNARY = {
    **{"ABS": "Abs", "ELU": "Elu", "EXP": "Exp", "FLOOR": "Floor"},
    **{"LOG": "Log", "LOGISTIC": "Sigmoid", "NEG": "Neg", "SQRT": "Sqrt", "TANH": "Tanh"},
}
_BINARY = {"MAXIMUM": "Max", "MINIMUM": "Min", "POW": "Pow", "PRELU": "PRelu"}
_FUSED_BINARY = {"ADD": "Add", "DIV": "Div", "MUL": "Mul", "SUB": "Sub"}
_REDUCTIONS = {"MEAN": "ReduceMean", "SUM": "ReduceSum", "REDUCE_PROD": "ReduceProd"}
_REDUCTIONS |= {"REDUCE_MAX": "ReduceMax", "REDUCE_MIN": "ReduceMin"}

OPERATORS = {
    "CONV_2D": Operator(partial(_conv, (0, 3, 1, 2)), *_STRIDES, _FUSED, *_DILATION),
    "DEPTHWISE_CONV_2D": Operator(partial(_conv, (3, 0, 1, 2)), *_STRIDES, "", _FUSED, *_DILATION),
    "FULLY_CONNECTED": Operator(_fully_connected, _FUSED, "weights_format b", "keep_dims ?"),
    "BATCH_MATMUL": Operator(weighted.matmul, "transpose_a ?", "transpose_b ?"),
    "AVERAGE_POOL_2D": Operator(partial(_pool, True), *_POOL),
    "MAX_POOL_2D": Operator(partial(_pool, False), *_POOL),
    "RESIZE_BILINEAR": Operator(partial(_resize, "linear"), "", "", "corners ?", "half_pixel ?"),
    "RESIZE_NEAREST_NEIGHBOR": Operator(partial(_resize, "nearest"), "corners ?", "half_pixel ?"),
    "SPACE_TO_BATCH_ND": Operator(spatial.space_to_batch),
    "BATCH_TO_SPACE_ND": Operator(spatial.batch_to_space),
    "LOCAL_RESPONSE_NORMALIZATION": Operator(
        spatial.local_response_norm, "radius i", "bias f", "alpha f", "beta f"
    ),
    # Rounding to the output's grid, or leaving the input's, is done after every layer.
    "QUANTIZE": Operator(arithmetic.identity),
    "DEQUANTIZE": Operator(arithmetic.identity),
    "CAST": Operator(arithmetic.cast),
    **{name: Operator(arithmetic.elementwise(op)) for name, op in _UNARY.items()},
    **{name: Operator(partial(binary, op)) for name, op in _BINARY.items()},
    **{name: Operator(partial(binary, op), _FUSED) for name, op in _FUSED_BINARY.items()},
    **{name: Operator(partial(_reduce, op), "keep ?") for name, op in _REDUCTIONS.items()},
    "ADD_N": Operator(arithmetic.add_all),
    "SQUARE": Operator(arithmetic.square),
    "SQUARED_DIFFERENCE": Operator(arithmetic.squared_difference),
    "RSQRT": Operator(arithmetic.rsqrt),
    "RELU": Operator(arithmetic.RELU),
    "RELU6": Operator(arithmetic.RELU6),
    "RELU_N1_TO_1": Operator(arithmetic.RELU1),
    "RELU_0_TO_1": Operator(partial(arithmetic.clip, low=0, high=1)),
    "HARD_SWISH": Operator(hard_swish),
    "LEAKY_RELU": Operator(arithmetic.elementwise("LeakyRelu"), "alpha f"),
    "GELU": Operator(arithmetic.gelu, "approximate ?"),
    "SOFTMAX": Operator(_softmax, "beta f"),
    "LOG_SOFTMAX": Operator(partial(arithmetic.across, "LogSoftmax")),
    "L2_NORMALIZATION": Operator(partial(arithmetic.l2_normalize, axes=[-1], least=1e-6), _FUSED),
    "ARG_MAX": Operator(_arg_max),
    "SHAPE": Operator(shapes.shape_of),
    "RESHAPE": Operator(_reshape, "sizes [i]"),
    "SQUEEZE": Operator(shapes.squeeze, "axes [i]"),
    "EXPAND_DIMS": Operator(shapes.with_settings(shapes.unsqueeze)),
    "TRANSPOSE": Operator(shapes.with_settings(shapes.transpose)),
    "TILE": Operator(shapes.with_settings(shapes.tile)),
    "BROADCAST_TO": Operator(shapes.with_settings(shapes.broadcast)),
    "REVERSE_V2": Operator(shapes.with_settings(shapes.reverse)),
    "FILL": Operator(shapes.fill),
    "CONCATENATION": Operator(shapes.concatenate, "axis i", "activation b"),
    "PACK": Operator(shapes.stack, "", "axis i"),
    "UNPACK": Operator(shapes.unstack, "", "axis i"),
    "SPLIT": Operator(_split, "count i"),
    "SPLIT_V": Operator(_split_v),
    "SLICE": Operator(shapes.slice_by_size),
    "STRIDED_SLICE": Operator(_strided_slice, *_MASKS, "offset ?"),
    "GATHER": Operator(_gather, "axis i", "batch_dims i"),
    "PAD": Operator(_pad),
    "PADV2": Operator(_pad),
    "MIRROR_PAD": Operator(_mirror_pad, "symmetric ?"),
}
DIALECT = Dialect(
    OPERATORS,
    {1: arithmetic.RELU, 2: arithmetic.RELU1, 3: arithmetic.RELU6, 4: partial(unary, "Tanh")},
)
