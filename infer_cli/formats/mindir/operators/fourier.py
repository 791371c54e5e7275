"""Fourier transforms and complex numbers"""

import math
from typing import Annotated, Any

import numpy as np

from infer_cli.formats.mindir.builder import Builder, Complex, axis_of, static_size
from infer_cli.formats.mindir.table import Ints, bounded, converts
from infer_cli.formats.tape import Value, ints

Norm = Annotated[str, ("backward", "forward", "ortho")]


@converts("Complex")
def make_complex(tape: Builder, real: Value, imaginary: Value) -> Complex:
    parts = [tape.unsqueeze(part, -1) for part in tape.promote(real, imaginary)]
    return Complex(tape.op("Concat", *parts, axis=-1))


def as_complex(tape: Builder, x: Any) -> Complex:
    if isinstance(x, Complex):
        return x
    x = tape.tensor(x)
    x = x if x.dtype == np.float64 else tape.cast(x, np.float32)
    return Complex(tape.op("Pad", tape.unsqueeze(x, -1), ints(*[0] * (2 * x.rank + 1), 1)))


@converts("Real", "RealView")
def real_part(tape: Builder, x: Any) -> Value:
    return tape.op("Gather", as_complex(tape, x).pairs, np.array(0), axis=-1)


@converts("Imag", "ImagView")
def imaginary_part(tape: Builder, x: Any) -> Value:
    return tape.op("Gather", as_complex(tape, x).pairs, np.array(1), axis=-1)


@converts("Conj")
def conjugate(tape: Builder, x: Any) -> Complex:
    pairs = as_complex(tape, x).pairs
    return Complex(tape.op("Mul", pairs, np.array([1, -1], pairs.dtype)))


def combine(tape: Builder, operator: str, a: Any, b: Any) -> Complex:
    """Apply Add, Sub or Mul to two operands, of which at least one is complex."""
    if operator != "Mul":
        pairs = tape.promote(as_complex(tape, a).pairs, as_complex(tape, b).pairs)
        return Complex(tape.op(operator, *pairs))
    parts = (part(tape, x) for x in (a, b) for part in (real_part, imaginary_part))
    p, q, r, s = tape.promote(*parts)
    first = tape.op("Sub", tape.op("Mul", p, r), tape.op("Mul", q, s))
    return make_complex(tape, first, tape.op("Add", tape.op("Mul", p, s), tape.op("Mul", q, r)))


def _resized(tape: Builder, pairs: Value, axis: int, size: int) -> Value:
    """Cut an axis to `size`, or fill it up with zeros."""
    amounts = np.zeros((2, pairs.rank), np.int64)
    amounts[1, axis] = size - static_size(pairs, axis)
    return tape.op("Pad", pairs, amounts.ravel()) if amounts.any() else pairs


def _mirrored(tape: Builder, pairs: Value, axis: int, size: int) -> Value:
    """Complete the spectrum of a real signal from its first half."""
    half = _resized(tape, pairs, axis, size // 2 + 1)
    rest = tape.op("Gather", half, np.arange((size - 1) // 2, 0, -1), axis=axis)
    return tape.op("Concat", half, conjugate(tape, Complex(rest)).pairs, axis=axis)


def _transform(
    tape: Builder, x: Any, sizes: Ints | None, axes: Ints, norm: str, inverse: bool, halved: bool
) -> Value | Complex:
    """Add a DFT on each axis. With `halved`, the signal is real and its spectrum one-sided."""
    pairs = as_complex(tape, x).pairs
    axes = tuple(axis_of(pairs, axis, extra=-1) for axis in axes)
    default = [static_size(pairs, axis) for axis in axes]
    if halved and inverse:
        default[-1] = 2 * (default[-1] - 1)
    requested = zip(sizes or default, default, strict=True)
    lengths = [bounded("a length", fallback if n == -1 else n) for n, fallback in requested]
    for axis, length in zip(axes, lengths):
        fit = _mirrored if halved and inverse and axis == axes[-1] else _resized
        pairs = fit(tape, pairs, axis, length)
        # onnxruntime's float32 transform is too coarse at lengths that are no power of two.
        wide = tape.cast(pairs, np.float64)
        spectrum = tape.op("DFT", wide, None, np.array(axis), inverse=int(inverse))
        pairs = tape.cast(spectrum, pairs.dtype)
    power = {"backward": 0, "ortho": 0.5, "forward": 1}[norm] * (1 if inverse else -1)
    pairs = tape.op("Mul", pairs, math.prod(lengths) ** power) if power else pairs
    if halved and inverse:
        return real_part(tape, Complex(pairs))
    return Complex(_resized(tape, pairs, axes[-1], lengths[-1] // 2 + 1) if halved else pairs)


@converts("FFTWithSize")
def fft_with_size(
    tape: Builder,
    x: Any,
    signal_ndim: int,
    inverse: bool,
    real: bool,
    norm: Norm = "backward",
    onesided: bool = True,
    signal_sizes: Ints = (),
) -> Value | Complex:
    axes = tuple(range(-bounded("signal_ndim", signal_ndim), 0))
    sizes = signal_sizes if real and inverse and signal_sizes else None
    result = _transform(tape, x, sizes, axes, norm, inverse, real and onesided)
    return real_part(tape, result) if real and inverse and isinstance(result, Complex) else result


@converts("FFT", "FFT2", "FFTN", "IFFT", "IFFT2", "IFFTN")
@converts("RFFT", "RFFT2", "RFFTN", "IRFFT", "IRFFT2", "IRFFTN")
def fft(
    tape: Builder, primitive: str, x: Any, sizes: Ints | None, axes: Ints | None, norm: Norm | None
) -> Value | Complex:
    """Add an FFT. In the primitive's name, I stands for inverse and R for real."""
    rank = as_complex(tape, x).pairs.rank - 1
    axes = axes or tuple(range(-len(sizes) if sizes else -rank, 0))
    return _transform(tape, x, sizes, axes, norm or "backward", "I" in primitive, "R" in primitive)
