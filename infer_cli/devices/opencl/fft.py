"""The FFT along the last axis, whose length is a power of two. fft.cl explains the method."""

import math
from typing import Any

import numpy as np

from infer_cli.devices.opencl.executors import WORKSPACE, Executor, Launch, require, require_tensors
from infer_cli.devices.opencl.tensors import Tensor
from infer_cli.errors import OperatorError
from infer_cli.formats.graph import shape_text
from infer_cli.support.arrays import Array

TOLERANCE = 1e-5  # The largest error allowed, as a fraction of the spectrum's peak.
_MAX_RADIX = 16
_MIN_GROUP_SIZE = 64


def check_fft(x: Any, out: Any) -> None:
    require_tensors(x, out)
    are_complex = x.dtype == out.dtype == "complex64"
    require(are_complex, f"fft goes from complex64 to complex64, not {x.dtype} to {out.dtype}")
    actual, expected = shape_text(out.shape), shape_text(x.shape)
    require(out.shape == x.shape, f"the output has shape {actual}, not {expected}")
    require(x.shape and math.prod(x.shape), "there is no signal to transform")
    if (length := x.shape[-1]) & (length - 1):
        lower = 1 << length.bit_length() - 1
        upper = 2 * lower
        message = f"the length must be a power of two, and {length} is between {lower} and {upper}"
        hint = f"cut the signal to {lower} samples, or pad it with zeros to {upper}"
        raise OperatorError(message, hint=hint)


def fft_on_cpu(x: Array, inverse: bool = False) -> Array:
    """Transform along the last axis, by joining pairs of transforms of length n into one of 2n."""
    length, done = x.shape[-1], x.astype(np.complex128)[..., None, :]
    while (n := done.shape[-2]) < length:
        even, odd = np.split(done, 2, -1)
        odd = odd * np.exp((1j if inverse else -1j) * np.pi * np.arange(n) / n)[:, None]
        done = np.concatenate([even + odd, even - odd], -2)
    return done[..., 0] / (length if inverse else 1)


def fft(x: Tensor, out: Tensor, inverse: bool = False) -> Executor:
    """Configure one kernel if a signal fits in local memory, and otherwise one for each pass."""
    check_fft(x, out)
    are_dense = x.is_dense() and out.is_dense()
    require(are_dense and x.memory is not out.memory, "it takes two dense tensors")
    require(x.size < 2**30, "the signals are too many for one call")
    hardware, length = x.hardware, x.shape[-1]
    passes: list[tuple[int, int, int]] = []  # The radix, the span and the first twiddle factor.
    tables, span = list[Array](), 1
    while span < length or not passes:
        radix = min(_MAX_RADIX, length // span)
        passes.append((radix, span, sum(table.size for table in tables)))
        turns = np.outer(np.arange(radix), np.arange(span)).ravel() / (radix * span)
        tables.append(np.exp(-2j * np.pi * turns).astype(np.complex64))
        span *= radix
    twiddles, ones = Tensor.from_array(hardware, np.concatenate(tables)), np.ones(2, np.float32)
    # An inverse is the forward transform of the conjugate, conjugated again and scaled.
    before = np.array([1, -1], np.float32) if inverse else ones
    after = before / np.float32(length) if inverse else ones

    per_item = passes[0][0]
    signals = max(1, min(_MIN_GROUP_SIZE, hardware.max_group_size) * per_item // length)
    group_size = signals * length // per_item
    if group_size <= hardware.max_group_size and signals * length * 8.5 <= hardware.local_bytes:
        sizes = {"LENGTH": length, "PER_ITEM": per_item, "SIGNALS": signals}
        macros = " ".join(f"PASS{parameters}" for parameters in passes)
        kernel = hardware.kernel("fft", "fft_local", PASSES=macros, **sizes)
        if hardware.group_limit(kernel) >= group_size:
            arguments = [out, x, twiddles, x.size // length, before, after]
            return Executor(Launch("fft_local", kernel, arguments, x.size // per_item, group_size))

    # The passes write to the workspace and to `out` by turns, so that the last one writes to `out`.
    launches = []
    source: object = x
    for number, (radix, span, first_twiddle) in enumerate(passes):
        remaining, items = len(passes) - 1 - number, x.size // radix
        target = WORKSPACE if remaining % 2 else out
        factors = ones if number else before, ones if remaining else after
        arguments = [target, source, twiddles, items, length, span, first_twiddle, *factors]
        kernel = hardware.kernel("fft", "fft_pass", RADIX=radix)
        launches.append(Launch("fft_pass", kernel, arguments, items))
        source = target
    return Executor(*launches, workspace_size=8 * x.size if len(passes) > 1 else 0)
