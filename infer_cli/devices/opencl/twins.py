"""Each kernel's slow and obvious twin in NumPy, and how closely the kernel has to follow it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from infer_cli.support.arrays import Array

TOLERANCES = {
    "exact": 0.0,
    "elementwise": 2e-6,  # OpenCL allows pow and erf 16 units in the last place.
    "sum": 1e-5,
    "fft": 1e-5,
}
"""The greatest error, as a share of the greatest result."""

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
"""Those of common.cl, which knows them by their place here."""

REDUCTIONS: dict[str, Callable[..., Any]] = {"ADD": np.sum, "MAX": np.max, "MIN": np.min}
matmul = np.matmul


def _windows(x: Array, moves: Any, fill: float, overhang_fill: float) -> Array:
    """Images x channels x rows x columns x the kernel's rows x its columns."""
    x = np.pad(x, [(0, 0), (0, 0), *zip(moves.before, moves.after)], constant_values=fill)
    x = np.pad(
        x, [(0, 0), (0, 0), *((0, n) for n in moves.overhang)], constant_values=overhang_fill
    )
    rows, columns = (
        np.add.outer(np.arange(count) * stride, np.arange(side) * dilation)
        for count, stride, side, dilation in zip(
            moves.outputs, moves.strides, moves.kernel, moves.dilations
        )
    )
    return x[:, :, rows[:, None, :, None], columns[None, :, None, :]]


def convolution(
    x: Array,
    weights: Array,
    bias: Array,
    moves: Any,
    residual: Array | None,
    activation: Sequence[Any],
) -> Array:
    groups = x.shape[1] // weights.shape[1]
    pairs = zip(
        np.split(_windows(x.astype(float), moves, 0, 0), groups, 1), np.split(weights, groups)
    )
    y = np.concatenate([np.einsum("ncyxij,ocij->noyx", *pair) for pair in pairs], 1)
    y = y + bias[:, None, None] + (0 if residual is None else residual)
    return np.asarray(FUNCTIONS[activation[0]](y, 0, 0, *activation[1:]))


def pool(x: Array, moves: Any, how: str, counts_padding: bool) -> Array:
    windows = _windows(x.astype(float), moves, 0 if counts_padding else np.nan, np.nan)
    return np.asarray((np.nanmax if how == "MAX" else np.nanmean)(windows, (4, 5)))


def reduce_min(x: Array) -> Array:
    """argmin stops at the first NaN, and shares no code with min."""
    return np.asarray(x[np.unravel_index(np.argmin(x), x.shape)])


def fft(x: Array, inverse: bool = False) -> Array:
    """Radix 2, along the last axis: transforms of length n are joined in pairs into those of 2n."""
    length, done = x.shape[-1], x.astype(np.complex128)[..., None, :]
    while (n := done.shape[-2]) < length:
        even, odd = np.split(done, 2, -1)
        odd = odd * np.exp((1j if inverse else -1j) * np.pi * np.arange(n) / n)[:, None]
        done = np.concatenate([even + odd, even - odd], -2)
    return done[..., 0] / (length if inverse else 1)
