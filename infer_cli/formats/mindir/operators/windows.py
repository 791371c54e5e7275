"""What convolution and pooling share: layouts, window sizes and `same` padding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from infer_cli.formats.mindir.builder import LONGEST_SIDE, Builder, Size, unsupported
from infer_cli.formats.mindir.table import Ints
from infer_cli.formats.tape import Value


def in_layout(tape: Builder, x: Value, format: str, step: Callable[[Value], Value]) -> Value:
    """Apply a channels-first step to a tensor in either layout."""
    if format != "nhwc" or x.rank < 3:
        return step(x)
    result = step(tape.permute(x, [0, -1, *range(1, x.rank - 1)]))
    return tape.permute(result, [0, *range(2, x.rank), 1])


def spatial(name: str, sizes: Ints, count: int, format: str = "nchw", least: int = 1) -> Ints:
    """One size for each of `count` spatial axes, from any of the ways that MindSpore lists them."""
    result = sizes * count if len(sizes) == 1 else sizes
    if len(sizes) == count + 2:
        last = format == "nhwc" and sizes[-1] == 1 and sizes[1] != 1
        others, result = ((sizes[0], 1), sizes[1:-1]) if last else (sizes[:2], sizes[2:])
        # Conv2D keeps a stride given as (h, w) in the form (1, 1, h, w) or (h, w, h, w).
        if others not in ((1, 1), result[:2]):
            raise unsupported(name, sizes)
    if len(result) != count or min(result) < least or max(result) > LONGEST_SIDE:
        raise unsupported(name, sizes)
    return result


def onnx_pads(name: str, pairs: Ints, count: int) -> Ints:
    """From (before, after) for each axis, to all the befores and then all the afters."""
    pairs = pairs * 2 * count if len(pairs) == 1 else pairs
    if len(pairs) != 2 * count or min(pairs) < 0 or max(pairs) > LONGEST_SIDE:
        raise unsupported(name, pairs)
    return (*pairs[::2], *pairs[1::2])


def same_padding(
    tape: Builder, x: Value, spans: Ints, strides: Ints, fill: float | None
) -> tuple[Value, dict[str, Any]]:
    """Pad for ceil(n / stride) outputs, the odd pixel last: by an attribute if possible.

    Without a `fill`, a dynamic size is left to the operator's own `auto_pad`.
    """
    totals: list[Size] = []
    for axis, (span, stride) in enumerate(zip(spans, strides), 2):
        size = 1 if stride == 1 or span == 1 else tape.size(x, axis)
        if isinstance(size, int):
            totals.append(max(0, span - 1 - (size - 1) % stride))
        else:
            left_over = tape.op("Mod", tape.op("Sub", size, 1), stride)
            totals.append(tape.op("Max", tape.op("Sub", span - 1, left_over), 0))
    if len(known := [total for total in totals if isinstance(total, int)]) == len(totals):
        return x, {"pads": [*(t // 2 for t in known), *(t - t // 2 for t in known)]}
    if fill is None:
        return x, {"auto_pad": "SAME_UPPER"}
    total = tape.vector((0, 0, *totals))
    before = tape.op("Div", total, 2)
    pads = tape.op("Concat", before, tape.op("Sub", total, before), axis=0)
    padded = tape.op("Pad", x, pads, np.array(fill, x.dtype))
    padded.shape = (*x.dims[:2], *[None] * len(spans))
    return padded, {}


def overlapping(kernel: Ints, strides: Ints) -> bool:
    """Whether onnxruntime's `auto_pad` is safe: it goes negative when windows leave gaps."""
    return all(size >= stride for size, stride in zip(kernel, strides))
