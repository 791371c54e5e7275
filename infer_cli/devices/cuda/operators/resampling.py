"""Resize, one axis after another."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from infer_cli.devices.cuda.operators.stacks import Ints, dim, only, operator

_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "floor": torch.floor,
    "ceil": torch.ceil,
    "round_prefer_floor": lambda positions: torch.ceil(positions - 0.5),
    "round_prefer_ceil": lambda positions: torch.floor(positions + 0.5),
}
_SUPPORTED = only(
    antialias=[0],
    exclude_outside=[0],
    keep_aspect_ratio_policy=["stretch"],
    coordinate_transformation_mode="half_pixel pytorch_half_pixel align_corners asymmetric".split(),
)


@operator("Resize", (1, 2, 3), objection=_SUPPORTED)
def resize(
    x: Tensor,
    roi: object = None,
    scales: list[float] | None = None,
    sizes: Ints = None,
    axes: Ints = None,
    **settings: Any,
) -> Tensor:
    y, transform = x, settings.get("coordinate_transformation_mode", "half_pixel")
    for number, axis in enumerate(axes or range(x.ndim - 1)):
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
        if rounding == "simple":  # onnxruntime's name for the way of opset 10.
            rounding = "ceil" if len(positions) < x.shape[place] else "floor"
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
