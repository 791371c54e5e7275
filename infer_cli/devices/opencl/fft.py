"""The FFT along the last axis, of a power-of-two length."""

import numpy as np

from infer_cli.devices.opencl.checks import check_fft
from infer_cli.devices.opencl.executors import WORKSPACE, Configured, Launch, configured, require
from infer_cli.devices.opencl.tensors import Tensor
from infer_cli.support.arrays import Array

_MOST_RADIX = 16
_FEWEST_ITEMS = 64


def fft(x: Tensor, out: Tensor, inverse: bool = False) -> Configured:
    check_fft(x, out)
    require(
        x.is_dense() and out.is_dense() and x.memory is not out.memory, "it takes two dense tensors"
    )
    require(x.size < 2**30, "the signals are too many for one call")
    hardware, length = x.hardware, x.shape[-1]
    passes: list[tuple[int, int, int]] = []
    tables, span = list[Array](), 1
    while span < length or not passes:
        radix = min(_MOST_RADIX, length // span)
        passes.append((radix, span, sum(table.size for table in tables)))
        turns = np.outer(np.arange(radix), np.arange(span)).ravel() / (radix * span)
        tables.append(np.exp(-2j * np.pi * turns).astype(np.complex64))
        span *= radix
    twiddles, same = Tensor.of(hardware, np.concatenate(tables)), np.ones(2, np.float32)
    before = np.array([1, -1], np.float32) if inverse else same
    after = before / np.float32(length) if inverse else same

    held = passes[0][0]
    signals = max(1, min(_FEWEST_ITEMS, hardware.most_items) * held // length)
    items = signals * length // held
    if items <= hardware.most_items and signals * length * 8.5 <= hardware.local_bytes:
        listed = " ".join(f"PASS{each}" for each in passes)
        defines = {"LENGTH": length, "HELD": held, "SIGNALS": signals, "PASSES": listed}
        if hardware.items_for(kernel := hardware.kernel("fft", "fft_local", defines)) >= items:
            arguments = [out, x, twiddles, x.size // length, before, after]
            return configured(
                Launch(hardware, "fft_local", kernel, arguments, x.size // held, items)
            )

    launches, source = [], object()
    for number, (radix, span, first_twiddle) in enumerate(passes):
        to_come = len(passes) - 1 - number
        source, target = x if number == 0 else source, WORKSPACE if to_come % 2 else out
        factors = same if number else before, same if to_come else after
        settings = [twiddles, x.size // radix, length, span, first_twiddle, *factors]
        kernel = hardware.kernel("fft", "fft_pass", {"RADIX": radix})
        launches.append(
            Launch(hardware, "fft_pass", kernel, [target, source, *settings], x.size // radix)
        )
        source = target
    return configured(*launches, workspace_size=8 * x.size * (len(passes) > 1))
