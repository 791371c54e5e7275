"""Pooling"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Annotated, Any, NamedTuple

import numpy as np

from infer_cli.formats.mindir import table
from infer_cli.formats.mindir.builder import Builder, Unconverted, static_size
from infer_cli.formats.mindir.operators import windows
from infer_cli.formats.mindir.operators.windows import Sliding, onnx_pads, pad_same, spatial
from infer_cli.formats.mindir.table import Ints, Layout, PadMode, converts, require
from infer_cli.formats.tape import Value, ints

VolumeLayout = Annotated[str, ("ncdhw",)]

_INDICES = Unconverted("the positions of a pooling's maxima")


def _pads_with_overhang(x: Value, window: Sliding) -> Ints:
    """Return pads that hold ceil mode's last window, unless that would start in the padding."""
    count = len(window.kernel)
    befores, afters = window.pads[:count], list(window.pads[count:])
    for n, (axis, span, stride) in enumerate(zip(range(2, x.rank), window.spans, window.strides)):
        end = befores[n] + static_size(x, axis)
        last_start = -((span - end - afters[n]) // stride) * stride
        if last_start >= end:
            last_start -= stride
        afters[n] = max(afters[n], last_start + span - end)
    return (*befores, *afters)


def _pads_fit(kernel: Ints, pads: Ints) -> bool:
    """Return whether the pads are smaller than the kernel, as onnxruntime's pools require."""
    return all(pad < size for pad, size in zip(pads, kernel * 2))


def _without_depth(x: Value, window: Sliding) -> Sliding | None:
    """Return the 2-D form of a 3-D window over a depth of 1, or None if there is no such form.

    nn's padded 2-D pools are exported as such 3-D ones, which are much slower.
    """
    kernel, strides, pads, dilation, ceil = window
    if x.rank != 5 or (x.dims[2], kernel[0], pads[0], pads[3]) != (1, 1, 0, 0):
        return None
    return Sliding(kernel[1:], strides[1:], (*pads[1:3], *pads[4:]), dilation[1:], ceil)


def max_pool_over(tape: Builder, x: Value, window: Sliding) -> Value:
    kernel, strides, pads, dilation, ceil = window
    pool = partial(tape.op, "MaxPool", kernel_shape=kernel, strides=strides)
    if pads == windows.SAME:
        x, padding = pad_same(tape, x, window, -math.inf)
        return pool(x, **padding)
    if flat := _without_depth(x, window):
        return tape.unsqueeze(max_pool_over(tape, tape.squeeze(x, 2), flat), 2)
    if ceil and None not in x.dims[2:]:
        pads, ceil = _pads_with_overhang(x, window), False
    if not _pads_fit(kernel, pads):
        x, pads = windows.pad_spatial(tape, x, pads, -math.inf), (0,) * len(pads)
    dilations = dilation if max(dilation) > 1 else None
    return pool(x, pads=pads, dilations=dilations, ceil_mode=1 if ceil else None)


def average_pool_over(
    tape: Builder, x: Value, window: Sliding, count_pads: bool = False, divisor: int | None = None
) -> Value:
    kernel, strides, pads, _, ceil = window
    pool = partial(tape.op, "AveragePool", kernel_shape=kernel, strides=strides)
    if pads == windows.SAME:
        padded, padding = pad_same(tape, x, window, 0)
        if padded is x:
            return pool(x, **padding)
        ones = tape.broadcast(tape.constant(1, x.dtype), tape.sizes(x))
        return tape.op("Div", pool(padded), pool(pad_same(tape, ones, window, 0)[0]))
    if flat := _without_depth(x, window):
        return tape.unsqueeze(
            average_pool_over(tape, tape.squeeze(x, 2), flat, count_pads, divisor), 2
        )
    if ceil and None in x.dims[2:] and not divisor and not (count_pads and any(pads)):
        return pool(x, pads=pads, ceil_mode=1)
    full_pads = _pads_with_overhang(x, window) if ceil else pads
    # onnxruntime 1.24 miscounts padding that differs between the two ends of an axis.
    is_symmetric = full_pads == pads and pads[: len(kernel)] == pads[len(kernel) :]
    if _pads_fit(kernel, full_pads) and not divisor and (is_symmetric or not count_pads):
        return pool(x, pads=full_pads, count_include_pad=int(count_pads))
    # Average over whole windows, then correct each by what it should have been divided by.
    # With a fill of +0.0, onnxruntime would fuse the Pad into the pool again.
    whole = pool(windows.pad_spatial(tape, x, full_pads, -0.0))
    counts: Any = divisor
    if not divisor:
        lengths = []
        for axis, (size, stride) in enumerate(zip(kernel, strides)):
            start = np.arange(static_size(whole, axis + 2)) * stride - pads[axis]
            low, high = (-pads[axis], pads[len(kernel) + axis]) if count_pads else (0, 0)
            ends = np.minimum(start + size, static_size(x, axis + 2) + high)
            lengths.append(np.maximum(ends - np.maximum(start, low), 1))
        counts = reduce(np.multiply.outer, lengths)
    return tape.op("Mul", whole, np.asarray(math.prod(kernel) / counts, x.dtype))


class PoolOptions(NamedTuple):
    """The arguments of a 2-D pool whose padding is `same` or `valid`."""

    kernel_size: Ints
    strides: Ints
    pad_mode: PadMode = "valid"
    format: Layout = "nchw"


@converts("MaxPool", pool=max_pool_over)
@converts("AvgPool", pool=average_pool_over)
def pool_2d(tape: Builder, pool: Callable[..., Value], x: Value, options: PoolOptions) -> Value:
    kernel_size, strides, pad_mode, format = options
    require("pad_mode", pad_mode, "same", "valid")
    kernel = spatial("kernel_size", kernel_size, 2, format)
    strides = spatial("strides", strides, 2, format)
    window = Sliding(kernel, strides, onnx_pads("pad", (0,), 2, pad_mode))
    return windows.to_layout(tape, pool(tape, windows.from_layout(tape, x, format), window), format)


@converts("MaxPoolWithArgmax")
def max_pool_with_argmax(
    tape: Builder, x: Value, options: PoolOptions
) -> tuple[Value, Unconverted]:
    require("format", options.format, "nchw")
    # This operator alone lists its sizes as (1, height, width, 1).
    options = PoolOptions(options.kernel_size[1:3], options.strides[1:3], options.pad_mode)
    return pool_2d(tape, max_pool_over, x, options), _INDICES


def _batched(tape: Builder, x: Value, count: int, pool: Callable[[Value], Value]) -> Value:
    """Apply a pool over `count` axes to a batch, or to one sample that has no batch axis."""
    return pool(x) if x.rank == count + 2 else tape.squeeze(pool(tape.unsqueeze(x, 0)), 0)


@converts("MaxPoolWithMask", "MaxPoolWithIndices", "MaxPoolWithArgmaxV2")
def max_pool_padded(
    tape: Builder,
    x: Value,
    kernel_size: Ints,
    strides: Ints | None = None,
    pads: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    argmax_type: Any = None,
) -> tuple[Value, Unconverted]:
    kernel = spatial("kernel_size", kernel_size, 2)
    strides = spatial("strides", strides or kernel_size, 2)
    pads = spatial("pads", pads[-2:], 2, least=0) * 2
    window = Sliding(kernel, strides, pads, spatial("dilation", dilation, 2), ceil_mode)
    return _batched(tape, x, 2, lambda x: max_pool_over(tape, x, window)), _INDICES


@converts("MaxPool3DWithArgmax")
def max_pool_3d_with_argmax(
    tape: Builder,
    x: Value,
    ksize: Ints,
    strides: Ints,
    pads: Ints,
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    format: VolumeLayout = "ncdhw",
    argmax_type: Any = None,
) -> tuple[Value, Unconverted]:
    kernel, strides = spatial("ksize", ksize, 3), spatial("strides", strides, 3)
    pads, dilation = spatial("pads", pads, 3, least=0) * 2, spatial("dilation", dilation, 3)
    return max_pool_over(tape, x, Sliding(kernel, strides, pads, dilation, ceil_mode)), _INDICES


def _window_3d(kernel_size: Ints, strides: Ints, pad_mode: str, pads: Ints, ceil: bool) -> Sliding:
    pads, kernel = onnx_pads("pad_list", pads, 3, pad_mode), spatial("kernel_size", kernel_size, 3)
    return Sliding(kernel, spatial("strides", strides, 3), pads, ceil=ceil)


@converts("MaxPool3D", redundant=("pad",))
def max_pool_3d(
    tape: Builder,
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    pad_mode: Any = "valid",
    pad_list: Ints = (0,),
    ceil_mode: bool | None = False,
    format: VolumeLayout = "ncdhw",
) -> Value:
    mode = "pad" if pad_mode == "CALCULATED" else str(pad_mode).lower()
    require("pad_mode", mode, "pad", "same", "valid")
    return max_pool_over(tape, x, _window_3d(kernel_size, strides, mode, pad_list, bool(ceil_mode)))


@converts("AvgPool3D", redundant=("pad",))
def avg_pool_3d(
    tape: Builder,
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    pad_mode: PadMode = "valid",
    pad_list: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
    format: VolumeLayout = "ncdhw",
) -> Value:
    mode = "pad" if pad_mode == "same" else pad_mode  # `pad_list` has the amounts for `same` too.
    window = _window_3d(kernel_size, strides, mode, pad_list, ceil_mode)
    return average_pool_over(tape, x, window, count_include_pad, divisor_override)


@converts("AvgPool1D", count=1)
@converts("AvgPool2D", count=2)
@converts("AvgPool3DExt", count=3)
def avg_pool_padded(
    tape: Builder,
    count: int,
    x: Value,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    kernel = spatial("kernel_size", kernel_size, count)
    stride = spatial("stride", stride or kernel_size, count)
    pads = spatial("padding", padding, count, least=0) * 2
    window = Sliding(kernel, stride, pads, ceil=ceil_mode)
    pool = partial(average_pool_over, count_pads=count_include_pad, divisor=divisor_override)
    return _batched(tape, x, count, lambda x: pool(tape, x, window))


def _bins(output_size: Any, count: int) -> list[int | None]:
    """Return how many bins each of the last axes gets. None leaves an axis as it is."""
    sizes = (table.as_tuple(table.to_python(output_size)) * count)[:count]
    return [None if n in (None, -1) else table.bounded("output_size", n) for n in sizes]


@converts("AdaptiveAvgPool1D", count=1)
@converts("AdaptiveAvgPool2D", "AdaptiveAvgPool2DExt", count=2)
@converts("AdaptiveAvgPool3D", "AdaptiveAvgPool3DExt", count=3)
def adaptive_avg_pool(tape: Builder, count: int, x: Value, output_size: Any) -> Value:
    bins, sizes = _bins(output_size, count), x.dims[-count:]
    if x.rank == count + 2 and bins == [1] * count:
        return tape.op("GlobalAveragePool", x)
    kernel = tuple(n // m for n, m in zip(sizes, bins) if n and m and n % m == 0)
    if x.rank == count + 2 and len(kernel) == count:
        return average_pool_over(tape, x, Sliding(kernel, kernel, (0,) * 2 * count))
    for axis, wanted in enumerate(bins, x.rank - count):
        if wanted:
            x = tape.swap(_average_bins(tape, tape.swap(x, axis, -1), wanted), axis, -1)
    return x


def _average_bins(tape: Builder, x: Value, bins: int) -> Value:
    """Pool the last axis. Bin i of m over n spans floor(i n / m) to ceil((i + 1) n / m)."""
    size, index = tape.tensor(tape.size(x, -1)), np.arange(bins, dtype=np.int64)
    start = tape.op("Div", tape.op("Mul", size, index), bins)
    end = tape.op("Div", tape.op("Add", tape.op("Mul", size, index + 1), bins - 1), bins)
    place = tape.unsqueeze(tape.op("Range", 0, size, 1), 1)
    inside = tape.op("And", tape.op("GreaterOrEqual", place, start), tape.op("Less", place, end))
    members, counts = tape.cast(inside, x.dtype), tape.cast(tape.op("Sub", end, start), x.dtype)
    return tape.op("MatMul", x, tape.op("Div", members, counts))


@converts("AdaptiveMaxPool2D")
def adaptive_max_pool(tape: Builder, x: Value, output_size: Any) -> tuple[Value, Unconverted]:
    for axis, bins in enumerate(_bins(output_size, 2), x.rank - 2):
        if bins == 1:
            x = tape.op("ReduceMax", x, ints(axis))
        elif bins:
            size, index = static_size(x, axis), np.arange(bins)[:, None]
            start, end = index * size // bins, -(-(index + 1) * size // bins)
            members = np.minimum(start + np.arange((end - start).max()), end - 1)
            binned = tape.op("Gather", x, members, axis=axis)
            x = tape.op("ReduceMax", binned, ints(axis + 1), keepdims=0)
    return x, _INDICES
