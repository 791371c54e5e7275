"""Convolution"""

from typing import Any

from infer_cli.formats.mindir.builder import Builder, static_size
from infer_cli.formats.mindir.operators import windows
from infer_cli.formats.mindir.operators.windows import Sliding, in_layout, onnx_pads, spatial
from infer_cli.formats.mindir.table import Ints, Layout, PadMode, converts, require, to_python
from infer_cli.formats.tape import InvalidGraph, Value

_CHANNELS = ("out_channel", "in_channel", "groups")
_REDUNDANT = (*_CHANNELS, "kernel_size", "strides", "dilations", "pads", "pad_list")


def _convolve(
    tape: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    pads: Ints,
    dilation: Ints,
    group: int,
) -> Value:
    if x.rank == w.rank - 1:
        batch = tape.unsqueeze(x, 0)
        return tape.squeeze(_convolve(tape, batch, w, bias, stride, pads, dilation, group), 0)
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
def conv2d(
    tape: Builder,
    x: Value,
    w: Value,
    stride: Ints,
    dilation: Ints = (1,),
    pad_mode: PadMode = "valid",
    pad: Ints = (0,),
    group: int = 1,
    format: Layout = "nchw",
    mode: int = 1,
    offset_a: int = 0,
) -> Value:
    require("mode", mode, 1)
    require("offset_a", offset_a, 0)
    w = tape.permute(w, [0, 3, 1, 2]) if format == "nhwc" else w
    stride = spatial("stride", stride, 2, format)
    dilation = spatial("dilation", dilation, 2, format)
    pads = onnx_pads("pad", pad, 2, pad_mode)
    return in_layout(
        tape, x, format, lambda x: _convolve(tape, x, w, None, stride, pads, dilation, group)
    )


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
    channels = static_size(w, 1)
    return conv2d(tape, x, kernel, stride, dilation, pad_mode, pad, channels, offset_a=offset_a)


@converts("Conv1DExt", "Conv2DExt", "Conv3DExt")
def conv_ext(
    tape: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
) -> Value:
    pads = spatial("padding", padding, w.rank - 2, least=0) * 2
    return _convolve(tape, x, w, bias, stride, pads, dilation, groups)


@converts("Conv1DPadding", "Conv2DPadding", "Conv3DPadding")
def conv_padding(
    tape: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: PadMode,
    dilation: Ints,
    groups: int,
) -> Value:
    require("padding", padding, "same", "valid")
    pads = onnx_pads("pad", (0,), w.rank - 2, padding)
    return _convolve(tape, x, w, bias, stride, pads, dilation, groups)


@converts("Convolution")
def convolution(
    tape: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    if transposed:
        return conv_transpose(tape, x, w, bias, stride, padding, output_padding, groups, dilation)
    return conv_ext(tape, x, w, bias, stride, padding, dilation, groups)


@converts("ConvolutionStr")
def convolution_str(
    tape: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: PadMode,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Value:
    require("transposed", transposed, False)
    return conv_padding(tape, x, w, bias, stride, padding, dilation, groups)


@converts("ConvTranspose2D")
def conv_transpose(
    tape: Builder,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Value:
    count = w.rank - 2
    return tape.op(
        "ConvTranspose",
        x,
        *(tape.cast(tensor, x.dtype) for tensor in (w, bias) if tensor),
        strides=spatial("stride", stride, count),
        dilations=spatial("dilation", dilation, count),
        pads=spatial("padding", padding, count, least=0) * 2,
        output_padding=spatial("output_padding", output_padding, count, least=0),
        group=max(groups, 1),
    )


@converts("Conv2DTranspose", "Conv2DBackpropInput", redundant=_REDUNDANT)
def conv2d_transpose(
    tape: Builder,
    x: Value,
    w: Value,
    shape: Any,
    stride: Ints,
    dilation: Ints = (1,),
    pad_mode: PadMode = "valid",
    pad: Ints = (0,),
    group: int = 1,
    format: Layout = "nchw",
    mode: int = 1,
) -> Value:
    """Return the gradient of the convolution that would take a tensor of `shape` to that of `x`."""
    require("mode", mode, 1)
    require("format", format, "nchw")
    stride, dilation = spatial("stride", stride, 2), spatial("dilation", dilation, 2)
    result = conv_transpose(tape, x, w, None, stride, (0,), (0,), group, dilation)
    pads = onnx_pads("pad", pad, 2, pad_mode)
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
