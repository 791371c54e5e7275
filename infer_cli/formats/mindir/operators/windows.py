"""What convolution and pooling share: layouts, sliding windows and `same` padding."""

from typing import Any, NamedTuple

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Size
from infer_cli.formats.mindir.table import LONGEST_SIDE, Ints, unsupported
from infer_cli.formats.tape import Value, ints

SAME: Ints = ()
"""As `pads`: whatever padding gives ceil(size / stride) outputs, with the odd pixel last."""


class Sliding(NamedTuple):
    """How a convolution's or a pooling's window slides along each spatial axis."""

    kernel: Ints
    strides: Ints
    pads: Ints  # SAME, or in ONNX's order: all the amounts before, then all those after.
    dilation: Ints = (1, 1, 1)
    ceil: bool = False  # Whether a last window that overhangs the padding counts.

    @property
    def spans(self) -> Ints:
        return tuple((size - 1) * gap + 1 for size, gap in zip(self.kernel, self.dilation))


def from_layout(tape: Builder, x: Value, format: str) -> Value:
    """Move the channels to axis 1, where ONNX has them. `to_layout` moves them back."""
    return tape.permute(x, [0, -1, *range(1, x.rank - 1)]) if format == "nhwc" and x.rank > 2 else x


def to_layout(tape: Builder, x: Value, format: str) -> Value:
    return tape.permute(x, [0, *range(2, x.rank), 1]) if format == "nhwc" and x.rank > 2 else x


def spatial(name: str, sizes: Ints, count: int, format: str = "nchw", least: int = 1) -> Ints:
    """Return one size for each of `count` spatial axes, however MindSpore has listed them."""
    result = sizes * count if len(sizes) == 1 else sizes
    if len(sizes) == count + 2:
        is_nhwc = format == "nhwc" and sizes[-1] == 1 and sizes[1] != 1
        others, result = ((sizes[0], 1), sizes[1:-1]) if is_nhwc else (sizes[:2], sizes[2:])
        # Conv2D keeps a stride given as (h, w) in the form (1, 1, h, w) or (h, w, h, w).
        if others not in ((1, 1), result[:2]):
            raise unsupported(name, sizes)
    if len(result) != count or min(result) < least or max(result) > LONGEST_SIDE:
        raise unsupported(name, sizes)
    return result


def onnx_pads(name: str, pairs: Ints, count: int, pad_mode: str = "pad") -> Ints:
    """Return `Sliding.pads` for a mode. The mode `pad` has (before, after) for each axis."""
    if pad_mode != "pad":
        return SAME if pad_mode == "same" else (0,) * 2 * count
    pairs = pairs * 2 * count if len(pairs) == 1 else pairs
    if len(pairs) != 2 * count or min(pairs) < 0 or max(pairs) > LONGEST_SIDE:
        raise unsupported(name, pairs)
    return (*pairs[::2], *pairs[1::2])


def pad_spatial(tape: Builder, x: Value, pads: Ints, fill: float | None = None) -> Value:
    count = len(pads) // 2
    amounts = ints(0, 0, *pads[:count], 0, 0, *pads[count:])
    return tape.op("Pad", x, amounts) if fill is None else tape.op("Pad", x, amounts, fill)


def pad_same(
    tape: Builder, x: Value, window: Sliding, fill: float | None
) -> tuple[Value, dict[str, Any]]:
    """Return the input and the attributes that give an operator `same` padding.

    Attributes alone do where they can, and always if `fill` is None. Otherwise a Pad is added.
    """
    totals: list[Size] = []
    for axis, (span, stride) in enumerate(zip(window.spans, window.strides), 2):
        size = 1 if stride == 1 or span == 1 else tape.size(x, axis)
        if isinstance(size, int):
            totals.append(max(0, span - 1 - (size - 1) % stride))
        else:
            left_over = tape.op("Mod", tape.op("Sub", size, 1), stride)
            totals.append(tape.op("Max", tape.op("Sub", span - 1, left_over), 0))
    if len(known := [total for total in totals if isinstance(total, int)]) == len(totals):
        return x, {"pads": [*(t // 2 for t in known), *(t - t // 2 for t in known)]}
    # onnxruntime's `auto_pad` takes no dilation, and goes negative when windows leave gaps.
    overlaps = all(size >= stride for size, stride in zip(window.kernel, window.strides))
    if fill is None or (overlaps and window.spans == window.kernel):
        return x, {"auto_pad": "SAME_UPPER"}
    total = tape.vector((0, 0, *totals))
    before = tape.op("Div", total, 2)
    pads = tape.op("Concat", before, tape.op("Sub", total, before), axis=0)
    padded = tape.op("Pad", x, pads, np.array(fill, x.dtype))
    padded.shape = (*x.dims[:2], *[None] * len(totals))
    return padded, {}
