"""Running one operator from start to finish, and checking it against its reference."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from infer_cli import ops
from infer_cli.devices import registry
from infer_cli.devices.context import Context, DeviceInfo
from infer_cli.devices.interface import Timing
from infer_cli.devices.opencl import twins
from infer_cli.errors import DeviceError
from infer_cli.support.arrays import Array


class Ran(NamedTuple):
    result: Array
    device: str
    timings: list[Timing]


def run(
    context: Context,
    operator: Callable[[Any, Any], tuple[int, ops.Executor]],
    x: Array,
    shape: tuple[int, ...],
    profile: bool,
) -> Ran:
    """On the first device that is there. Only the CPU is automatic."""
    failures: list[DeviceError] = []
    named = [DeviceInfo("cpu") if info.kind == "auto" else info for info in context.devices]
    operator(x, np.empty(shape, x.dtype))  # Bad tensors are bad on every device.
    for device in map(str, list(registry.candidates(named))):
        try:
            queue = ops.Queue(device, profile=profile)
        except DeviceError as error:
            failures.append(error)
            continue
        registry.announce(context, device, device, failures)
        size, executor = operator(queue.tensor(x), out := queue.empty(shape, x.dtype))
        workspace = queue.workspace(size)
        for _ in range(1 + profile):  # A first run's time includes the driver's own setting up.
            queue.timings()
            executor(workspace, queue)
        return Ran(queue.read(out), device, queue.timings())
    raise DeviceError("; ".join(map(str, failures)), failures[-1].kind, hint=failures[-1].hint)


def check_min(x: Array, got: Array) -> tuple[bool, str]:
    want = twins.reduce_min(x)
    return bool(got == want or (got != got and want != want)), f"the reference gives {want[()]!s}"


def check_fft(x: Array, got: Array, inverse: bool) -> tuple[bool, str]:
    want = (np.fft.ifft if inverse else np.fft.fft)(x.astype(np.complex128))
    peaks, limit = np.abs(want).max(-1), twins.TOLERANCES["fft"]
    error = float((np.abs(got - want).max(-1) / np.where(peaks, peaks, 1)).max())
    return error <= limit, f"{error:.1e} of the peak away from NumPy, where {limit:.0e} is allowed"
