"""A slow and obvious NumPy version of each kernel, and how closely the kernel has to match it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from infer_cli.devices.opencl import fft
from infer_cli.support.arrays import Array

TOLERANCES = {
    "exact": 0.0,
    "elementwise": 2e-6,  # OpenCL allows pow and erf 16 units in the last place.
    "sum": 1e-5,
    "fft": fft.TOLERANCE,
}
"""The largest error allowed, as a fraction of the largest result."""

_erf = np.vectorize(math.erf, otypes=[float])

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "COPY": lambda x, y, z, a, b: x,
    "CLIP": lambda x, y, z, a, b: np.clip(x, a, b),
    "LEAKY_RELU": lambda x, y, z, a, b: np.where(x < 0, a * x, x),
    "PRELU": lambda x, y, z, a, b: np.where(x < 0, y * x, x),
    "ELU": lambda x, y, z, a, b: np.where(x < 0, a * np.expm1(x), x),
    "SIGMOID": lambda x, y, z, a, b: 1 / (1 + np.exp(-x)),
    "HARD_SIGMOID": lambda x, y, z, a, b: np.clip(a * x + b, 0, 1),
    "HARD_SWISH": lambda x, y, z, a, b: x * np.clip(x + 3, 0, 6) / 6,
    "TANH": lambda x, y, z, a, b: np.tanh(x),
    "ERF": lambda x, y, z, a, b: _erf(x),
    "GELU": lambda x, y, z, a, b: x * (1 + _erf(x / 2**0.5)) / 2,
    "GELU_TANH": lambda x, y, z, a, b: (
        x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    ),
    "SOFTPLUS": lambda x, y, z, a, b: np.logaddexp(0, x),
    "MISH": lambda x, y, z, a, b: x * np.tanh(np.logaddexp(0, x)),
    "EXP": lambda x, y, z, a, b: np.exp(x),
    "LOG": lambda x, y, z, a, b: np.log(x),
    "SQRT": lambda x, y, z, a, b: np.sqrt(x),
    "ABS": lambda x, y, z, a, b: np.abs(x),
    "RECIPROCAL": lambda x, y, z, a, b: 1 / x,
    "AFFINE": lambda x, y, z, a, b: a * x + b,
    "ADD": lambda x, y, z, a, b: x + y,
    "SUB": lambda x, y, z, a, b: x - y,
    "MUL": lambda x, y, z, a, b: x * y,
    "DIV": lambda x, y, z, a, b: x / y,
    "POW": lambda x, y, z, a, b: x**y,
    "MAX": lambda x, y, z, a, b: np.maximum(x, y),
    "MIN": lambda x, y, z, a, b: np.minimum(x, y),
    "MULTIPLY_ADD": lambda x, y, z, a, b: x * y + z,
}
"""The element-wise functions of common.cl."""

REDUCTIONS: dict[str, Callable[..., Any]] = {"ADD": np.sum, "MAX": np.max, "MIN": np.min}


def _windows(x: Array, window: Any, fill: float, overhang_fill: float) -> Array:
    """Return every window, as images x channels x rows x columns x kernel rows x kernel columns."""
    x = np.pad(x, [(0, 0), (0, 0), *zip(window.before, window.after)], constant_values=fill)
    overhang = [(0, 0), (0, 0), *((0, size) for size in window.overhang)]
    x = np.pad(x, overhang, constant_values=overhang_fill)
    axes = zip(window.outputs, window.strides, window.kernel, window.dilations)
    rows, columns = (
        np.add.outer(np.arange(count) * stride, np.arange(side) * dilation)
        for count, stride, side, dilation in axes
    )
    return x[:, :, rows[:, None, :, None], columns[None, :, None, :]]


def convolution(
    x: Array, weights: Array, bias: Array, window: Any, residual: Array, activation: Sequence[Any]
) -> Array:
    groups, windows = x.shape[1] // weights.shape[1], _windows(x.astype(float), window, 0, 0)
    pairs = zip(np.split(windows, groups, 1), np.split(weights, groups))
    y = np.concatenate([np.einsum("ncyxij,ocij->noyx", *pair) for pair in pairs], 1)
    name, a, b = activation
    return np.asarray(FUNCTIONS[name](y + bias[:, None, None] + residual, 0, 0, a, b))


def pool(x: Array, window: Any, how: str, count_pads: bool) -> Array:
    windows = _windows(x.astype(float), window, 0 if count_pads else np.nan, np.nan)
    return np.asarray((np.nanmax if how == "MAX" else np.nanmean)(windows, (4, 5)))
