"""Operators that run in two phases, as in Huawei CANN, and the queue that they run on.

Calling an operator validates the tensors, and returns a workspace size and an executor. Calling
`executor(workspace, queue)` only enqueues the work, and can be repeated.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from infer_cli.devices.context import DeviceInfo
from infer_cli.devices.interface import Timing
from infer_cli.devices.opencl import arithmetic
from infer_cli.devices.opencl import fft as fourier
from infer_cli.devices.opencl.executors import CommandQueue, Executor
from infer_cli.devices.opencl.hardware import open_hardware, typed_errors
from infer_cli.devices.opencl.tensors import Memory, Tensor
from infer_cli.errors import DeviceError, OperatorError

Configured = tuple[int, Callable[[Any, "Queue"], None]]
"""What an operator returns: the workspace's size in bytes, and the executor."""


class Queue:
    """An in-order queue of work on one device. On the CPU, a tensor is a NumPy array."""

    def __init__(self, device: str = "cpu", *, profile: bool = False) -> None:
        self._opencl: CommandQueue | None = None
        self._profile, self._cpu_timings = profile, list[Timing]()
        if (info := DeviceInfo(device)).kind == "opencl":
            hardware = open_hardware(info)
            with typed_errors():
                self._opencl = CommandQueue(hardware, profile)
        elif str(info) != "cpu":
            message = f"single operators run on cpu and opencl, not {device}"
            raise DeviceError(message, "unsupported")

    def tensor(self, array: ArrayLike) -> Any:
        """Put an array on the device, keeping its strides."""
        array = np.asarray(array)
        if not self._opencl:
            return array
        if array.dtype.hasobject:
            raise OperatorError("a tensor holds numbers, and not objects")
        tensor = Tensor.from_array(self._opencl.hardware, array)
        with typed_errors():
            _ = tensor.memory.buffer  # Upload now, before the caller can change the array.
        return tensor

    def empty(self, shape: Sequence[int] | int, dtype: DTypeLike) -> Any:
        shape = (shape,) if isinstance(shape, int) else shape
        if self._opencl:
            return Tensor.empty(self._opencl.hardware, shape, dtype)
        return np.empty(shape, dtype)

    def workspace(self, size: int) -> Any:
        return Memory(self._opencl.hardware, size) if self._opencl else np.empty(size, np.uint8)

    def read(self, tensor: Any) -> NDArray[Any]:
        """Wait for the work enqueued so far, and return a tensor's values."""
        return self._opencl.read(tensor) if self._opencl else np.array(tensor)

    def timings(self) -> list[Timing]:
        """With `profile`, return the times of the kernels that ran since the previous call."""
        if self._opencl:
            return self._opencl.timings()
        timings, self._cpu_timings = self._cpu_timings, []
        return timings


def reduce_min(x: Any, out: Any) -> Configured:
    """Find the minimum of `x`. `out` has the same type, and the shape [] or [1]."""
    arithmetic.check_reduce_min(x, out)
    if isinstance(x, Tensor):
        return _on_opencl(arithmetic.reduce_min(x, out), x)
    return _on_cpu("min", out, lambda: np.min(x))


def fft(x: Any, out: Any, *, inverse: bool = False) -> Configured:
    """Transform complex64 signals along the last axis. The inverse divides by the length."""
    fourier.check_fft(x, out)
    if isinstance(x, Tensor):
        return _on_opencl(fourier.fft(x, out, inverse), x)
    return _on_cpu("fft", out, lambda: fourier.fft_on_cpu(x, inverse))


def _on_opencl(executor: Executor, x: Tensor) -> Configured:
    def execute(workspace: Any, queue: Queue) -> None:
        if queue is None or (workspace is None and executor.workspace_size):
            raise OperatorError("the queue or the workspace is missing", OperatorError.MISSING)
        if not queue._opencl or queue._opencl.hardware is not x.hardware:
            raise OperatorError("the queue is another device's")
        executor(workspace, queue._opencl)

    return executor.workspace_size, execute


def _on_cpu(name: str, out: Any, compute: Callable[[], Any]) -> Configured:
    if not isinstance(out, np.ndarray) or not out.flags.writeable:
        raise OperatorError("the output cannot be written")

    def execute(workspace: Any, queue: Queue | None) -> None:
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            out[...] = compute()
        if queue and queue._profile:
            queue._cpu_timings.append(Timing(name, time.perf_counter() - start))

    return 0, execute
