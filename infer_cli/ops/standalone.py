"""What the `op` commands do: read a file, run one operator on it, and check the result."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from infer_cli.devices import registry
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Timing
from infer_cli.devices.opencl.fft import TOLERANCE
from infer_cli.errors import DeviceError, Error
from infer_cli.jobs.destinations import refuse_to_overwrite
from infer_cli.ops import files, spectrum
from infer_cli.ops.operators import Configured, Queue, fft, reduce_min
from infer_cli.support.arrays import Array
from infer_cli.support.files import replacing

_Operator = Callable[[Any, Any], Configured]


class OperatorReport(NamedTuple):
    """What an `op` command has to show."""

    device: str
    timings: list[Timing]
    text: str  # For standard output.
    check: tuple[bool, str] | None  # With --check: whether the result is right, and the evidence.


def reduce_min_file(source: Path, device: str | None, check: bool, profile: bool) -> OperatorReport:
    """Find the minimum of the tensor in a .npy file."""
    x = files.read_npy(source)
    result, device, timings = _run(reduce_min, x, (), Context(device), profile)
    verdict = _check_minimum(x, result) if check else None
    return OperatorReport(device, timings, f"{result[()]!s}\n", verdict)


def fft_file(
    source: Path,
    output: Path | None,
    inverse: bool,
    rate: float | None,
    plot: Path | None,
    device: str | None,
    check: bool,
    profile: bool,
) -> OperatorReport:
    """Transform a file's signals. The report's text has the result if nothing else is asked for."""
    x = files.read_signals(source)
    to_stdout = not (output or rate or plot or check or profile)
    if output or to_stdout:
        files.check_destination(output, x)
    if plot and plot.suffix.lower() != ".png":
        raise Error(f"the plot is a PNG, and {plot} does not end in .png")
    for path in filter(None, (output, plot)):
        refuse_to_overwrite(path, [source])
    y, device, timings = _run(partial(fft, inverse=inverse), x, x.shape, Context(device), profile)
    files.require_finite(y, "the result")
    if output:
        files.write_signals(output, y)
    length = x.shape[-1]
    signals, spectra = (array.reshape(-1, length) for array in ((y, x) if inverse else (x, y)))
    if plot:
        with replacing(plot) as file:
            spectrum.plot(file, signals[0], spectra[0], rate)
    text = files.to_csv(y) if to_stdout else ""
    if rate:
        peaks = map(spectrum.peak_bin, signals, spectra)
        text = "".join(f"peak at bin {peak} ({peak * rate / length:.1f} Hz)\n" for peak in peaks)
    return OperatorReport(device, timings, text, _check_fft(x, y, inverse) if check else None)


def _run(
    operator: _Operator, x: Array, out_shape: tuple[int, ...], context: Context, profile: bool
) -> tuple[Array, str, list[Timing]]:
    """Run on the first device that opens, and return its result, name and timings."""
    failures: list[DeviceError] = []
    devices = [DeviceInfo("cpu") if info.kind == "auto" else info for info in context.devices]
    operator(x, np.empty(out_shape, x.dtype))  # Report bad tensors before trying any device.
    for device in map(str, registry.candidates(devices)):
        try:
            queue = Queue(device, profile=profile)
        except DeviceError as error:
            failures.append(error)
            continue
        registry.announce(context, device, device, failures)
        size, executor = operator(queue.tensor(x), out := queue.empty(out_shape, x.dtype))
        executor(workspace := queue.workspace(size), queue)
        if profile:  # The first run's time includes the driver's setting up, so discard it.
            queue.timings()
            executor(workspace, queue)
        return queue.read(out), device, queue.timings()
    raise registry.combined_error(failures)


def _check_minimum(x: Array, result: Array) -> tuple[bool, str]:
    """Compare with argmin, which stops at the first NaN and shares no code with min."""
    expected = np.asarray(x[np.unravel_index(np.argmin(x), x.shape)])
    both_nan = result != result and expected != expected
    return bool(result == expected or both_nan), f"the reference gives {expected[()]!s}"


def _check_fft(x: Array, result: Array, inverse: bool) -> tuple[bool, str]:
    expected = (np.fft.ifft if inverse else np.fft.fft)(x.astype(np.complex128))
    peaks = np.abs(expected).max(-1)
    error = float((np.abs(result - expected).max(-1) / np.where(peaks, peaks, 1)).max())
    evidence = f"{error:.1e} of the peak away from NumPy, where {TOLERANCE:.0e} is allowed"
    return error <= TOLERANCE, evidence
