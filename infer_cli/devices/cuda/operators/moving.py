"""Operators that change a tensor's shape: rearranging, slicing, padding and resizing."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import Floats, Ints, dim, only, operator, padded
from infer_cli.devices.lowering import reshaped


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
    return x.permute(0, *map(dim, perm or reversed(range(x.ndim - 1))))


@operator("Concat")
def concat(*stacks: Tensor, axis: int) -> Tensor:
    count = max(map(len, stacks))
    parts = [x.expand(count, *x.shape[1:]) for x in stacks]
    if stacks[0].ndim == 5 and axis in (1, -3):  # This way, feature maps keep their layout.
        joined = torch.cat([x.flatten(0, 1) for x in parts], 1)
        return joined.view(count, -1, *joined.shape[1:])
    return torch.cat(parts, dim(axis))


@operator("Split", (1,))
def split(x: Tensor, sizes: Ints = None, axis: int = 0, num_outputs: int = 1) -> list[Tensor]:
    even = -(-x.shape[dim(axis)] // num_outputs)
    return list(torch.split(x, list(sizes) if sizes else even, dim(axis)))


@operator("Slice", (1, 2, 3, 4))
def slice_(
    x: Tensor, starts: list[int], ends: list[int], axes: Ints = None, steps: Ints = None
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps):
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
    picked = torch.take_along_dim(x.expand(len(indices), *x.shape[1:]), spread.long(), place)
    return picked.reshape(len(indices), *shape)


@operator("Pad", (1, 2, 3))
def pad(
    x: Tensor, pads: list[int], value: Any = None, axes: Ints = None, mode: str = "constant"
) -> Tensor:
    before, after = [0] * x.ndim, [0] * x.ndim
    for number, axis in enumerate(axes or range(x.ndim - 1)):
        before[dim(axis)], after[dim(axis)] = pads[number], pads[number + len(pads) // 2]
    # Negative amounts crop. Reflecting and wrapping see only what is left.
    shape = [start + size + end for start, size, end in zip(before, x.shape, after)]
    for place, size in enumerate(x.shape):
        kept = slice(max(0, -before[place]), max(0, size + min(0, after[place])))
        x = x[(*[slice(None)] * place, kept)]
    before, after = ([max(0, amount) for amount in side] for side in (before, after))
    if mode == "constant":
        value = (value[0] if isinstance(value, list) else value) or 0
        return padded(x, before, after, value) if x.numel() else x.new_full(shape, value)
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
    return x.expand([old if new == 1 else new for old, new in zip(x.shape, wanted)])


operator("Tile", (1,))(lambda x, repeats: x.repeat(1, *repeats))

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda positions: torch.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: torch.floor(positions + 0.5),
}
_RESIZE_OBJECTION = only(
    antialias=[0],
    exclude_outside=[0],
    keep_aspect_ratio_policy=["stretch"],
    coordinate_transformation_mode="half_pixel pytorch_half_pixel align_corners asymmetric".split(),
)


@operator("Resize", (1, 2, 3), objection=_RESIZE_OBJECTION)
def resize(
    x: Tensor, roi: object = None, scales: Floats = None, sizes: Ints = None, **settings: Any
) -> Tensor:
    """Resize one axis after another."""
    y, transform = x, settings.get("coordinate_transformation_mode", "half_pixel")
    for number, axis in enumerate(settings.get("axes") or range(x.ndim - 1)):
        place = dim(axis) % x.ndim
        size = x.shape[place]
        scale = np.float32(scales[number] if scales else (sizes or ())[number] / size)
        new_size = sizes[number] if sizes else int(scale * np.float32(size))
        if scale != 1:
            positions = _positions(transform, size, new_size, float(scale), x.device)
            y = _interpolated(y, place, positions, settings)
    return y.to(x.dtype)


def _positions(mode: str, size: int, new_size: int, scale: float, device: torch.device) -> Tensor:
    """Return where each output lies in the input, with the same float32 rounding as onnxruntime."""
    positions = torch.arange(new_size, dtype=torch.float32, device=device)

    def divided(values: Tensor, divisor: float) -> Tensor:
        return values / torch.full_like(values, divisor)  # A card divides by a number inexactly.

    if new_size == 1 and mode != "half_pixel":
        return positions
    if mode == "align_corners":
        return divided(positions * (size - 1), new_size - 1)
    offset = 0 if mode == "asymmetric" else 0.5
    return divided(positions + offset, scale) - offset


def _interpolated(x: Tensor, place: int, positions: Tensor, settings: dict[str, Any]) -> Tensor:
    def picked(indices: Tensor) -> Tensor:
        return x.index_select(place, indices.long().clamp_(0, x.shape[place] - 1))

    mode, a = settings.get("mode", "nearest"), settings.get("cubic_coeff_a", -0.75)
    if mode == "nearest":
        rounding = settings.get("nearest_mode", "round_prefer_floor")
        return picked(_ROUNDINGS[rounding](positions))

    def term(tap: int) -> Tensor:
        source = positions.floor() + tap
        distance = (positions - source).abs().view(-1, *[1] * (x.ndim - 1 - place))
        if mode == "linear":
            weight = 1 - distance
        elif tap in (0, 1):
            weight = ((a + 2) * distance - (a + 3)) * distance * distance + 1
        else:
            weight = (((distance - 5) * distance + 8) * distance - 4) * a
        return picked(source) * weight

    return sum(map(term, (1,) if mode == "linear" else (-1, 1, 2)), term(0))
