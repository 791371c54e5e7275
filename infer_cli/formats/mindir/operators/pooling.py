"""Pooling"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Annotated, Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Missing, require, side, static
from infer_cli.formats.mindir.operators.windows import (
    in_layout,
    onnx_pads,
    overlapping,
    same_padding,
    spatial,
)
from infer_cli.formats.mindir.table import Ints, Layout, PadMode, converts, plain
from infer_cli.formats.tape import Value, ints

Volume = Annotated[str, ("ncdhw",)]

_INDICES = Missing("the positions of a pooling's maxima")


def _overhang(size: int, span: int, stride: int, before: int, after: int) -> int:
    """How far the last window passes the padding in ceil mode. It may not start in the padding."""
    steps = -((span - size - before - after) // stride)
    if steps * stride >= size + before:
        steps -= 1
    return max(0, steps * stride + span - size - before - after)


def _with_overhang(x: Value, spans: Ints, strides: Ints, pads: Ints) -> Ints:
    count = len(spans)
    axes = zip(range(2, x.rank), spans, strides, pads, pads[count:])
    extra = [_overhang(static(x, axis), *window) for axis, *window in axes]
    return (*pads[:count], *(after + more for after, more in zip(pads[count:], extra)))


def _padded(tape: Builder, x: Value, pads: Ints, fill: float) -> Value:
    count = len(pads) // 2
    return tape.op("Pad", x, ints(0, 0, *pads[:count], 0, 0, *pads[count:]), fill)


def _fits(kernel: Ints, pads: Ints) -> bool:
    """onnxruntime pools only with pads smaller than the kernel."""
    return all(pad < size for pad, size in zip(pads, kernel * 2))


def _flattened(
    tape: Builder, pool: Callable[..., Value], x: Value, kernel: Ints, strides: Ints, pads: Ints
) -> Value | None:
    """nn's padded 2-D pools are exported as 3-D ones over a depth of 1, which are much slower."""
    if x.rank != 5 or (x.dims[2], kernel[0], pads[0], pads[3]) != (1, 1, 0, 0):
        return None
    flat = pool(tape, tape.squeeze(x, 2), kernel[1:], strides[1:], (*pads[1:3], *pads[4:]))
    return tape.unsqueeze(flat, 2)


def _max_pool(
    tape: Builder,
    x: Value,
    kernel: Ints,
    strides: Ints,
    pads: Ints | None,
    dilation: Ints = (1,),
    ceil: bool = False,
) -> Value:
    dilation = (dilation * len(kernel))[-len(kernel) :]
    window = {"kernel_shape": kernel, "strides": strides}
    if pads is None:
        fill = None if overlapping(kernel, strides) else -math.inf
        x, padding = same_padding(tape, x, kernel, strides, fill)
        return tape.op("MaxPool", x, **window, **padding)
    again = partial(_max_pool, dilation=dilation, ceil=ceil)
    if flat := _flattened(tape, again, x, kernel, strides, pads):
        return flat
    if ceil and None not in x.dims[2:]:
        spans = tuple((size - 1) * gap + 1 for size, gap in zip(kernel, dilation))
        pads, ceil = _with_overhang(x, spans, strides, pads), False
    if not _fits(kernel, pads):
        x, pads = _padded(tape, x, pads, -math.inf), (0,) * len(pads)
    gaps = dilation if max(dilation) > 1 else None
    return tape.op("MaxPool", x, **window, pads=pads, dilations=gaps, ceil_mode=int(ceil) or None)


def _average_pool(
    tape: Builder,
    x: Value,
    kernel: Ints,
    strides: Ints,
    pads: Ints | None,
    ceil: bool = False,
    with_padding: bool = False,
    divisor: int | None = None,
) -> Value:
    pool = partial(tape.op, "AveragePool", kernel_shape=kernel, strides=strides)
    if pads is None:
        padded, padding = same_padding(
            tape, x, kernel, strides, None if overlapping(kernel, strides) else 0
        )
        if padded is x:
            return pool(x, **padding)
        ones = tape.broadcast(tape.constant(1, x.dtype), tape.sizes(x))
        return tape.op("Div", pool(padded), pool(same_padding(tape, ones, kernel, strides, 0)[0]))
    again = partial(_average_pool, ceil=ceil, with_padding=with_padding, divisor=divisor)
    if flat := _flattened(tape, again, x, kernel, strides, pads):
        return flat
    if ceil and None in x.dims[2:] and not divisor and not (with_padding and any(pads)):
        return pool(x, pads=pads, ceil_mode=1)
    reach = _with_overhang(x, kernel, strides, pads) if ceil else pads
    # onnxruntime 1.24 miscounts padding that differs between the two ends of an axis.
    even = reach == pads and pads[: len(kernel)] == pads[len(kernel) :]
    if _fits(kernel, reach) and not divisor and (even or not with_padding):
        return pool(x, pads=reach, count_include_pad=int(with_padding))
    # Average over whole windows, then correct each by what it should have been divided by.
    whole = pool(_padded(tape, x, reach, -0.0))  # With +0.0 it would fuse the two again.
    counts: Any = divisor
    if not divisor:
        lengths = []
        for axis, (size, stride) in enumerate(zip(kernel, strides)):
            start = np.arange(static(whole, axis + 2)) * stride - pads[axis]
            low, high = (-pads[axis], pads[len(kernel) + axis]) if with_padding else (0, 0)
            ends = np.minimum(start + size, static(x, axis + 2) + high)
            lengths.append(np.maximum(ends - np.maximum(start, low), 1))
        counts = reduce(np.multiply.outer, lengths)
    return tape.op("Mul", whole, np.asarray(math.prod(kernel) / counts, x.dtype))


def _classic(pool: Callable[..., Value]) -> Callable[..., Value]:
    def convert(
        tape: Builder,
        x: Value,
        kernel_size: Ints,
        strides: Ints,
        pad_mode: PadMode = "valid",
        format: Layout = "nchw",
    ) -> Value:
        require("pad_mode", pad_mode, "same", "valid")
        window = (
            spatial("kernel_size", kernel_size, 2, format),
            spatial("strides", strides, 2, format),
        )
        pads = None if pad_mode == "same" else (0, 0, 0, 0)
        return in_layout(tape, x, format, lambda x: pool(tape, x, *window, pads))

    return convert


max_pool = converts("MaxPool")(_classic(_max_pool))
converts("AvgPool")(_classic(_average_pool))


@converts("MaxPoolWithArgmax")
def max_pool_with_argmax(
    tape: Builder,
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    pad_mode: PadMode = "valid",
    format: Layout = "nchw",
) -> tuple[Value, Missing]:
    require("format", format, "nchw")
    # This one alone lists its sizes as (1, height, width, 1).
    return max_pool(tape, x, kernel_size[1:3], strides[1:3], pad_mode), _INDICES


def _batched(tape: Builder, x: Value, count: int, pool: Callable[[Value], Value]) -> Value:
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
) -> tuple[Value, Missing]:
    kernel, steps = (
        spatial("kernel_size", kernel_size, 2),
        spatial("strides", strides or kernel_size, 2),
    )
    padding = spatial("pads", pads[-2:], 2, least=0) * 2
    gaps = spatial("dilation", dilation, 2)
    pooled = _batched(
        tape, x, 2, lambda x: _max_pool(tape, x, kernel, steps, padding, gaps, ceil_mode)
    )
    return pooled, _INDICES


@converts("MaxPool3DWithArgmax")
def max_pool_3d_with_argmax(
    tape: Builder,
    x: Value,
    ksize: Ints,
    strides: Ints,
    pads: Ints,
    dilation: Ints = (1,),
    ceil_mode: bool = False,
    format: Volume = "ncdhw",
    argmax_type: Any = None,
) -> tuple[Value, Missing]:
    window = spatial("ksize", ksize, 3), spatial("strides", strides, 3)
    padding, gaps = spatial("pads", pads, 3, least=0) * 2, spatial("dilation", dilation, 3)
    return _max_pool(tape, x, *window, padding, gaps, ceil_mode), _INDICES


def _window_3d(kernel_size: Ints, strides: Ints, pad_mode: str, pad_list: Ints) -> tuple[Any, ...]:
    pads = onnx_pads("pad_list", pad_list if pad_mode == "pad" else (0,), 3)
    window = spatial("kernel_size", kernel_size, 3), spatial("strides", strides, 3)
    return *window, None if pad_mode == "same" else pads


@converts("MaxPool3D", redundant=("pad",))
def max_pool_3d(
    tape: Builder,
    x: Value,
    kernel_size: Ints,
    strides: Ints,
    pad_mode: Any = "valid",
    pad_list: Ints = (0,),
    ceil_mode: bool | None = False,
    format: Volume = "ncdhw",
) -> Value:
    mode = "pad" if pad_mode == "CALCULATED" else str(pad_mode).lower()
    require("pad_mode", mode, "pad", "same", "valid")
    window = _window_3d(kernel_size, strides, mode, pad_list)
    return _max_pool(tape, x, *window, ceil=bool(ceil_mode))  # type: ignore[misc]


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
    format: Volume = "ncdhw",
) -> Value:
    kernel, steps, pads = _window_3d(kernel_size, strides, pad_mode, pad_list)
    if pads is None:
        pads = onnx_pads("pad_list", pad_list, 3)
    return _average_pool(
        tape, x, kernel, steps, pads, ceil_mode, count_include_pad, divisor_override
    )


def _padded_average(count: int) -> Callable[..., Value]:
    def convert(
        tape: Builder,
        x: Value,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        pool = partial(
            _average_pool,
            tape,
            kernel=spatial("kernel_size", kernel_size, count),
            strides=spatial("stride", stride or kernel_size, count),
            pads=spatial("padding", padding, count, least=0) * 2,
            ceil=ceil_mode,
            with_padding=count_include_pad,
            divisor=divisor_override,
        )
        return _batched(tape, x, count, pool)

    return convert


converts("AvgPool1D")(_padded_average(1))
converts("AvgPool2D")(_padded_average(2))
converts("AvgPool3DExt")(_padded_average(3))


def _bins(output_size: Any, count: int) -> list[int | None]:
    """How many bins each of the last axes gets. None or -1 leaves an axis as it is."""
    sizes = plain(output_size)
    sizes = sizes if isinstance(sizes, tuple) else (sizes,)
    return [None if n in (None, -1) else side("output_size", n) for n in (sizes * count)[:count]]


def _adaptive_average(count: int) -> Callable[..., Value]:
    def convert(tape: Builder, x: Value, output_size: Any) -> Value:
        bins, sizes = _bins(output_size, count), x.dims[-count:]
        if x.rank == count + 2 and bins == [1] * count:
            return tape.op("GlobalAveragePool", x)
        kernel = tuple(n // m for n, m in zip(sizes, bins) if n and m and n % m == 0)
        if x.rank == count + 2 and len(kernel) == count:
            return _average_pool(tape, x, kernel, kernel, (0,) * 2 * count)
        for axis, wanted in enumerate(bins, x.rank - count):
            if wanted:
                x = tape.swap(_average_bins(tape, tape.swap(x, axis, -1), wanted), axis, -1)
        return x

    return convert


def _average_bins(tape: Builder, x: Value, bins: int) -> Value:
    """Along the last axis. Bin i of m over n spans floor(i n / m) to ceil((i + 1) n / m)."""
    size, index = tape.tensor(tape.size(x, -1)), np.arange(bins, dtype=np.int64)
    start = tape.op("Div", tape.op("Mul", size, index), bins)
    end = tape.op("Div", tape.op("Add", tape.op("Mul", size, index + 1), bins - 1), bins)
    position = tape.unsqueeze(tape.op("Range", 0, size, 1), 1)
    inside = tape.op(
        "And", tape.op("GreaterOrEqual", position, start), tape.op("Less", position, end)
    )
    weights = tape.op(
        "Div", tape.cast(inside, x.dtype), tape.cast(tape.op("Sub", end, start), x.dtype)
    )
    return tape.op("MatMul", x, weights)


converts("AdaptiveAvgPool1D")(_adaptive_average(1))
converts("AdaptiveAvgPool2D", "AdaptiveAvgPool2DExt")(_adaptive_average(2))
converts("AdaptiveAvgPool3D", "AdaptiveAvgPool3DExt")(_adaptive_average(3))


@converts("AdaptiveMaxPool2D")
def adaptive_max_pool(tape: Builder, x: Value, output_size: Any) -> tuple[Value, Missing]:
    for axis, bins in enumerate(_bins(output_size, 2), x.rank - 2):
        if bins == 1:
            x = tape.op("ReduceMax", x, ints(axis))
        elif bins:
            size, index = static(x, axis), np.arange(bins)[:, None]
            start, end = index * size // bins, -(-(index + 1) * size // bins)
            members = np.minimum(start + np.arange((end - start).max()), end - 1)
            x = tape.op(
                "ReduceMax", tape.op("Gather", x, members, axis=axis), ints(axis + 1), keepdims=0
            )
    return x, _INDICES
