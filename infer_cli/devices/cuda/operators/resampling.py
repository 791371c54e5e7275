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
    "round_prefer_floor": lambda at: torch.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: torch.floor(at + 0.5),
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
    y, how = x, settings.get("coordinate_transformation_mode", "half_pixel")
    for number, axis in enumerate(axes or range(x.ndim - 1)):
        place = dim(axis) % x.ndim
        size = x.shape[place]
        scale = np.float32(scales[number] if scales else (sizes or ())[number] / size)
        wanted = sizes[number] if sizes else int(scale * np.float32(size))
        if scale != 1:
            y = _sampled(y, place, _sources(how, size, wanted, scale, x.device), settings)
    return y.to(x.dtype)


def _sources(how: str, size: int, wanted: int, scale: np.float32, device: torch.device) -> Tensor:
    """Where each output lies in the input. Rounding picks the nearest, so it is onnxruntime's."""
    at = torch.arange(wanted, dtype=torch.float32, device=device)

    def over(values: Tensor, divisor: float) -> Tensor:
        return values / torch.full_like(values, divisor)  # A card divides by a number inexactly.

    if wanted == 1 and how != "half_pixel":
        return at
    if how == "align_corners":
        return over(at * (size - 1), wanted - 1)
    return over(at, float(scale)) if how == "asymmetric" else over(at + 0.5, float(scale)) - 0.5


def _sampled(x: Tensor, place: int, at: Tensor, settings: dict[str, Any]) -> Tensor:
    def picked(indices: Tensor) -> Tensor:
        return x.index_select(place, indices.long().clamp_(0, x.shape[place] - 1))

    mode, a = settings.get("mode", "nearest"), settings.get("cubic_coeff_a", -0.75)
    if mode == "nearest":
        rounding = settings.get("nearest_mode", "round_prefer_floor")
        if rounding == "simple":  # onnxruntime's name for the way of opset 10.
            rounding = "ceil" if len(at) < x.shape[place] else "floor"
        return picked(_ROUNDINGS[rounding](at))

    def term(tap: int) -> Tensor:
        away = (at - (source := at.floor() + tap)).abs().view(-1, *[1] * (x.ndim - 1 - place))
        if mode == "linear":
            weight = 1 - away
        elif tap in (0, 1):
            weight = ((a + 2) * away - (a + 3)) * away * away + 1
        else:
            weight = (((away - 5) * away + 8) * away - 4) * a
        return picked(source) * weight

    return sum(map(term, (1,) if mode == "linear" else (-1, 1, 2)), term(0))
