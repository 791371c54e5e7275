"""HARD_SWISH in 8 bits, with LiteRT's own rounding.

LiteRT computes it in 16-bit fixed point, so for a few of the 256 inputs its result is one step from
the nearest. Through a MobileNetV3 that is enough to change one top class in twenty. So those
inputs are found now, and the graph gives LiteRT's results for them.
"""

import math
from dataclasses import replace

import numpy as np

from infer_cli.formats.lite.builder import LayerBuilder, Tensor
from infer_cli.formats.lite.layers.arithmetic import unary
from infer_cli.formats.lite.network import Grid
from infer_cli.support.arrays import Array

_ONE = 1 << 15  # 1.0 in fixed point.
_SPARE_BITS = 7  # LiteRT shifts its input up by these.


def hard_swish(tape: LayerBuilder, x: Tensor, *, grid: Grid | None) -> Tensor:
    result, source = unary("HardSwish", tape, x), x.grid
    if x.is_constant or not source or not grid or grid.dtype.itemsize > 1:
        return result
    # LiteRT itself refuses an output whose steps are much finer than the input's.
    if not (1e-9 < source.scale < 1e3 and 1e-9 < source.scale / grid.scale < 1 << _SPARE_BITS):
        return result
    limits = np.iinfo(source.dtype)
    levels = np.arange(limits.min, limits.max + 1)
    steps = _fixed_point(levels - source.zero_point, float(source.scale), float(grid.scale))
    inputs, wanted = source.real(levels), (steps.astype(np.float32) * grid.scale).clip(*grid.bounds)
    usual = inputs * (inputs / 6 + 0.5).clip(0, 1)
    value = result.value
    for level in np.flatnonzero(grid.integers(usual) != grid.integers(wanted)):
        # In onnxruntime this is quicker than a Where, or than looking every value up in a table.
        is_level = tape.cast(tape.op("Equal", x.value, float(inputs[level])), np.float32)
        correction = tape.op("Mul", is_level, float(wanted[level] - usual[level]))
        value = tape.op("Add", value, correction)
    return replace(result, value=value)


def _fixed_point(levels: Array, input_scale: float, output_scale: float) -> Array:
    """Return LiteRT's results. They and the `levels` are counted from their zero points."""
    fine, fine_scale = levels << _SPARE_BITS, input_scale / (1 << _SPARE_BITS)
    factor, shift = _multiplier(fine_scale / (3 / _ONE))
    gate = _product(_saturated(fine << max(0, shift - 1)), factor)
    gate = _saturated(gate << 1) if shift > 0 else _shifted_down(gate, -shift)
    factor, shift = _multiplier(fine_scale / output_scale)
    gated = ((gate + _ONE) >> 1) * _product(fine, factor)
    return _shifted_down(np.sign(gated) * (np.abs(gated) // _ONE), -shift)


def _multiplier(value: float) -> tuple[int, int]:
    """Return a number as a fixed-point fraction and a power of 2."""
    fraction, exponent = math.frexp(value)
    return min(round(fraction * _ONE), _ONE - 1), exponent


def _product(values: Array, factor: int) -> Array:
    return np.asarray((values * factor + _ONE // 2) // _ONE)


def _saturated(values: Array) -> Array:
    return np.asarray(values.clip(-_ONE, _ONE - 1))


def _shifted_down(values: Array, bits: int) -> Array:
    """Divide by a power of 2, rounding halves away from zero."""
    return np.asarray(np.sign(values) * ((np.abs(values) + (1 << bits >> 1)) >> bits))
