"""Convolution"""

from typing import Any, NamedTuple

from infer_cli.formats.mindir.builder import Builder, static_size
from infer_cli.formats.mindir.operators import windows
from infer_cli.formats.mindir.operators.windows import Sliding, onnx_pads, spatial
from infer_cli.formats.mindir.table import Ints, Layout, PadMode, converts, require, to_python
from infer_cli.formats.tape import InvalidGraph, Value

_CHANNELS = ("out_channel", "in_channel", "groups")
_REDUNDANT = (*_CHANNELS, "kernel_size", "strides", "dilations", "pads", "pad_list")


class Operands(NamedTuple):
    """The first arguments of the convolutions that follow PyTorch."""

    x: Value
    w: Value
    bias: Value | None
    stride: Ints


class GeneralOptions(NamedTuple):
    """The last arguments of the convolutions that may be transposed."""

    dilation: Ints
    transposed: bool
    output_padding: Ints
    groups: int


class Conv2dOptions(NamedTuple):
    """The attributes that Conv2D shares with its transpose."""

    stride: Ints
    dilation: Ints = (1,)
    pad_mode: PadMode = "valid"
    pad: Ints = (0,)
    group: int = 1
    format: Layout = "nchw"
    mode: int = 1


def _convolve(tape: Builder, conv: Operands, pads: Ints, dilation: Ints, group: int) -> Value:
    x, w, bias, stride = conv
    if x.rank == w.rank - 1:
        batched = conv._replace(x=tape.unsqueeze(x, 0))
        return tape.squeeze(_convolve(tape, batched, pads, dilation, group), 0)
    kernel = tuple(static_size(w, axis) for axis in range(2, w.rank))
    stride = spatial("stride", stride, len(kernel))
    dilation = spatial("dilation", dilation, len(kernel))
    if group < 1 or x.dims[1] not in (None, group * static_size(w, 1)) or static_size(w, 0) % group:
        raise InvalidGraph(f"a kernel of {w.shape} in {group} group(s) does not fit {x.shape}")
    padding: dict[str, Any] = {"pads": pads}
    if pads == windows.SAME:
        x, padding = windows.pad_same(tape, x, Sliding(kernel, stride, pads, dilation), 0)
    weights = [tape.cast(tensor, x.dtype) for tensor in (w, bias) if tensor]
    return tape.op("Conv", x, *weights, strides=stride, dilations=dilation, group=group, **padding)


@converts("Conv2D", redundant=_REDUNDANT)
def conv2d(tape: Builder, x: Value, w: Value, options: Conv2dOptions, offset_a: int = 0) -> Value:
    stride, dilation, pad_mode, pad, group, format, mode = options
    require("mode", mode, 1)
    require("offset_a", offset_a, 0)
    w = tape.permute(w, [0, 3, 1, 2]) if format == "nhwc" else w
    stride = spatial("stride", stride, 2, format)
    dilation = spatial("dilation", dilation, 2, format)
    pads = onnx_pads("pad", pad, 2, pad_mode)
    conv = Operands(windows.from_layout(tape, x, format), w, None, stride)
    return windows.to_layout(tape, _convolve(tape, conv, pads, dilation, group), format)


@converts("DepthwiseConv2dNative", redundant=(*_REDUNDANT, "channel_multiplier", "group"))
def depthwise(
    tape: Builder,
    x: Value,
    w: Value,
    stride: Ints,
    dilation: Ints = (1,),
    pad_mode: PadMode = "valid",
    pad: Ints = (0,),
    format: Layout = "nchw",
    mode: int = 3,
    offset_a: int = 0,
) -> Value:
    """Convolve each channel alone, with a kernel of (multiplier, channels, height, width)."""
    require("mode", mode, 3)
    require("format", format, "nchw")
    kernel = tape.reshape(tape.swap(w, 0, 1), -1, 1, static_size(w, 2), static_size(w, 3))
    options = Conv2dOptions(stride, dilation, pad_mode, pad, group=static_size(w, 1))
    return conv2d(tape, x, kernel, options, offset_a)


@converts("Conv1DExt", "Conv2DExt", "Conv3DExt")
def conv_ext(tape: Builder, conv: Operands, padding: Ints, dilation: Ints, groups: int) -> Value:
    pads = spatial("padding", padding, conv.w.rank - 2, least=0) * 2
    return _convolve(tape, conv, pads, dilation, groups)


@converts("Conv1DPadding", "Conv2DPadding", "Conv3DPadding")
def conv_str(tape: Builder, conv: Operands, padding: PadMode, dilation: Ints, groups: int) -> Value:
    require("padding", padding, "same", "valid")
    return _convolve(tape, conv, onnx_pads("pad", (0,), conv.w.rank - 2, padding), dilation, groups)


@converts("Convolution")
def general(tape: Builder, conv: Operands, padding: Ints, options: GeneralOptions) -> Value:
    dilation, transposed, output_padding, groups = options
    if transposed:
        return conv_transpose(tape, conv, padding, output_padding, groups, dilation)
    return conv_ext(tape, conv, padding, dilation, groups)


@converts("ConvolutionStr")
def general_str(tape: Builder, conv: Operands, padding: PadMode, options: GeneralOptions) -> Value:
    require("transposed", options.transposed, False)
    return conv_str(tape, conv, padding, options.dilation, options.groups)


@converts("ConvTranspose2D")
def conv_transpose(
    tape: Builder, conv: Operands, padding: Ints, output_padding: Ints, groups: int, dilation: Ints
) -> Value:
    x, w, bias, stride = conv
    count = w.rank - 2
    weights = [tape.cast(tensor, x.dtype) for tensor in (w, bias) if tensor]
    stride, dilation = spatial("stride", stride, count), spatial("dilation", dilation, count)
    pads = spatial("padding", padding, count, least=0) * 2
    extra = spatial("output_padding", output_padding, count, least=0)
    window = {"strides": stride, "dilations": dilation, "pads": pads, "output_padding": extra}
    return tape.op("ConvTranspose", x, *weights, **window, group=max(groups, 1))


@converts("Conv2DTranspose", "Conv2DBackpropInput", redundant=_REDUNDANT)
def conv2d_transpose(
    tape: Builder, x: Value, w: Value, shape: Any, options: Conv2dOptions
) -> Value:
    """Return the gradient of the convolution that would take a tensor of `shape` to that of `x`."""
    require("mode", options.mode, 1)
    require("format", options.format, "nchw")
    conv = Operands(x, w, None, spatial("stride", options.stride, 2))
    dilation = spatial("dilation", options.dilation, 2)
    result = conv_transpose(tape, conv, (0,), (0,), options.group, dilation)
    pads = onnx_pads("pad", options.pad, 2, options.pad_mode)
    amounts = [0] * 8
    for axis, wanted in enumerate(to_python(shape)[2:], 2):
        excess = static_size(result, axis) - wanted
        before = max(excess, 0) // 2 if pads == windows.SAME else pads[axis - 2]
        amounts[axis], amounts[axis + 4] = -before, before - excess
    return tape.op("Pad", result, tape.vector(amounts)) if any(amounts) else result


@converts("BiasAdd")
def bias_add(tape: Builder, x: Value, bias: Value, format: Layout = "nchw") -> Value:
    bias = tape.cast(bias, x.dtype)
    return tape.op("Add", x, bias if format == "nhwc" else tape.per_channel(bias, x.rank))
