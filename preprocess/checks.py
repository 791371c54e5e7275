"""Checks of the transforms' arguments. Most return the value in a canonical, hashable form."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from infer_cli.errors import Error, suggest
from infer_cli.support.arrays import Array

Step = Callable[[Any], Array]
Size = tuple[int, int]  # Height, then width.

MAX_SIDE = 65_535


def set_fields(step: object, **fields: object) -> None:
    """Replace fields of a frozen step with their canonical forms."""
    for name, value in fields.items():
        object.__setattr__(step, name, value)


def one_of(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise Error(f"unknown {name} {value!r}", hint=suggest(value, choices))


def whole_number(name: str, value: object, least: int = 0, most: int = MAX_SIDE) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise Error(f"{name} must be a whole number, not {value!r}")
    if not least <= int(value) <= most:
        raise Error(f"{name} must be from {least} to {most:,}, not {value}")
    return int(value)


def finite_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise Error(f"{name} must be a finite number, not {value!r}")
    return float(value)


def as_list(value: object) -> list[Any]:
    """Return a sequence's items, or a list of one for any other value."""
    if isinstance(value, np.ndarray):
        return list(value.ravel())
    return list(value) if isinstance(value, list | tuple) else [value]


def finite_numbers(name: str, value: object) -> tuple[float, ...]:
    if not (items := as_list(value)):
        raise Error(f"{name} is empty")
    return tuple(finite_number(name, item) for item in items)


def side_or_size(value: object) -> int | Size:
    sides = [whole_number("size", side, least=1) for side in as_list(value)]
    if len(sides) not in (1, 2):
        raise Error(f"size must be one number or (height, width), not {value!r}")
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def as_size(size: int | Size) -> Size:
    return (size, size) if isinstance(size, int) else size


def as_hwc(step: object, image: object) -> Array:
    """Check that a step was given an image; a 2-D array is taken as one channel."""
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or image.size == 0:
        got = f"shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        message = f"{type(step).__name__} takes a height x width x channels array, not {got}"
        raise Error(message, hint="Decode() turns a file's bytes into one")
    return image[:, :, None] if image.ndim == 2 else image
